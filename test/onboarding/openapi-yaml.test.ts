import { writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { parseDescriptionYaml } from "../../src/cli/openapi/yaml.ts";
import { createScratchHome } from "../support/sealpost.ts";

const OUTDENTED_LIST = "enum: [\n  01234, 1.10\n]\n";

test("parses any JSON value that is written as YAML, with each kind of line ending", async () => {
  const property = fc.property(fc.json(), fc.constantFrom("\n", "\r\n", "\r"), (json, lineEnding) => {
    const expected = JSON.parse(JSON.stringify({ value: JSON.parse(json) }));
    const parsed = parseDescriptionYaml(stringify(expected).replaceAll("\n", lineEnding));
    expect(JSON.stringify(parsed)).toBe(JSON.stringify(expected));
  });
  await fc.assert(property, { seed: 21, numRuns: 200 });
});

test("accepts merge keys, repeated keys, unknown tags, templates and control characters", () => {
  const text =
    "a: &a { b: 0x10 }\nc: { <<: *a, d: 1, d: 2.0 }\ne: !Sub x\nf: !Join [x]\ng: {{token}}\nh: |\n  x\u0092\n";
  expect(parseDescriptionYaml(text)).toMatchObject({ c: { b: 16, d: 2 }, e: "x", f: ["x"], h: "x\u0092\n" });
});

test("keeps the text of an enum whose closing bracket is outdented, or whose list is an alias", () => {
  expect(parseDescriptionYaml(OUTDENTED_LIST).enum.map(String)).toEqual(["01234", "1.10"]);
  const { list, enum: choices } = parseDescriptionYaml("list: &list [1.10]\nenum: *list\n");
  expect([list, choices.map(String)]).toEqual([[1.1], ["1.10"]]);
});

test("names the line of a syntax error, of an unknown alias, and of an outdented bracket in a file above 3 MB", () => {
  expect(() => parseDescriptionYaml("a: 1\nb: c: d\n")).toThrow("Line 2 is not valid YAML");
  expect(() => parseDescriptionYaml("a: 1\nb: *c\n")).toThrow(/Line 2 .*alias/);
  expect(() => parseDescriptionYaml(`${OUTDENTED_LIST}# ${"x".repeat(3_000_000)}\n`)).toThrow(/Line 3 .*indentation/);
});

test("refuses aliases that expand exponentially", () => {
  const lines = Array.from({ length: 40 }, (_, index) => `a${index + 1}: &a${index + 1} [*a${index}, *a${index}]`);
  expect(() => parseDescriptionYaml(["a0: &a0 [x]", ...lines].join("\n"))).toThrow("aliases expand the file");
});

test("imports an 8 MB description in a heap of 200 MB", async () => {
  const { sp, cwd, close } = createScratchHome();
  onTestFinished(close);
  const properties = Array.from({ length: 20 }, (_, index) => `        field_${index}:\n          type: string\n`).join(
    "",
  );
  const schemas = Array.from({ length: 9500 }, (_, index) => `    Thing${index}:\n      properties:\n${properties}`);
  const text = `openapi: 3.0.3
servers: [{ url: "https://api.test" }]
paths: { /things: { get: { operationId: listThings } } }
components:
  schemas:
${schemas.join("")}`;
  expect(text.length).toBeGreaterThan(8_000_000);
  writeFileSync(join(cwd, "api.yaml"), text);
  const result = await sp(["import", "api.yaml"], { env: { NODE_OPTIONS: "--max-old-space-size=200" } });
  expect(result).toMatchObject({ code: 0, stdout: expect.stringContaining("list_things") });
});
