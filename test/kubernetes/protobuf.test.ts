import * as fc from "fast-check";
import { expect, test } from "vitest";
import { describeProtobuf } from "../../src/channels/http/kubernetes/protobuf.ts";
import schemas from "../../src/channels/http/kubernetes/schemas.json" with { type: "json" };
import { createBody } from "../../src/protocol/body.ts";

const encodeVarint = (value) =>
  value < 128 ? [value] : [(value % 128) + 128, ...encodeVarint(Math.floor(value / 128))];

function encodeField(fieldNumber, ...parts) {
  const content = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.from([fieldNumber * 8 + 2, content.length].flatMap(encodeVarint)), content]);
}

function describeObject(kind, object, suffix = Buffer.alloc(0)) {
  const typeMeta = encodeField(1, encodeField(1, "v1"), encodeField(2, kind));
  const body = createBody(Buffer.concat([Buffer.from("k8s\0"), typeMeta, encodeField(2, object), suffix]));
  return describeProtobuf(body)[0].text.split("\n");
}

test("a string is shown as one string, even if it is a valid message", async () => {
  const message = fc.array(fc.tuple(fc.integer({ min: 1, max: 15 }), fc.string()), { maxLength: 4 });
  const craftedText = message.map((fields) => fields.map((field) => encodeField(...field)).join(""));
  const property = fc.asyncProperty(fc.oneof(craftedText, fc.constant("(\n rh-")), async (text) => {
    const pod = encodeField(2, encodeField(2, encodeField(3, text)));
    expect(describeObject("Pod", pod)).toEqual(["v1 Pod", `spec.containers[0].command[0]: ${JSON.stringify(text)}`]);
  });
  await fc.assert(property, { seed: 1 });
});

test("map entries, unknown fields and duplicates are labelled", () => {
  const metadata = encodeField(1, encodeField(1, "a"), encodeField(1, ""));
  const data = encodeField(2, encodeField(1, "key"), encodeField(2, "value"));
  expect(describeObject("ConfigMap", Buffer.concat([metadata, data, encodeField(99, encodeField(1, "x"))]))).toEqual([
    "v1 ConfigMap",
    'metadata.name: "a"',
    'metadata.name (DUPLICATE): ""',
    'data["key"]: "value"',
    '(field 99): "\\n\\u0001x"',
  ]);
});

test.each([
  ["an unknown kind", "Widget", Buffer.alloc(0)],
  ["a second object", "Pod", encodeField(2, "")],
  ["a field number that Go truncates to that of the object", "Pod", encodeField(2 ** 32 + 2, "")],
])("an envelope with %s is not decoded", (_description, kind, suffix) => {
  expect(describeObject(kind, "", suffix)).toEqual([expect.stringContaining("NOT DECODED")]);
});

test("no message type contains itself, so the schemas bound the nesting", () => {
  const getDepth = (type) =>
    type in schemas ? 1 + Math.max(...schemas[type].split(",").map((field) => getDepth(field.split(" ")[2]))) : 0;
  expect(Math.max(...Object.keys(schemas).map(getDepth))).toBeLessThan(20);
});
