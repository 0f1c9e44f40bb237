import * as fc from "fast-check";
import { expect, test } from "vitest";
import { applyPolicy } from "../../src/redact/policy.ts";

const filterBody = (policy, text, status = 200) => applyPolicy(policy, status, Buffer.from(text)).body.toString();

test("pick and hide follow dotted paths through arrays, and numbers keep their digits", () => {
  const body = '\ufeff[{"id": 12345678901234567890, "owner": {"name": "a", "key": 1.10}, "x": 1}, "loose"]';
  expect(filterBody({ pick: ["id", "owner.name"] }, body)).toBe(
    '[{"id":12345678901234567890,"owner":{"name":"a"}},null]',
  );
  expect(filterBody({ hide: ["id", "owner.name"] }, body)).toBe('[{"owner":{"key":1.10},"x":1},"loose"]');
  expect(filterBody({ pick: ["id"] }, '"a bare token"')).toBe("null");
});

test("hides a repeated or escaped name", () => {
  expect(filterBody({ hide: ["key"] }, '{"key":1,"\\u006bey":2,"__proto__":3}')).toBe('{"__proto__":3}');
});

test("returns a captured field as a secret and omits it from the body, even if it is picked", () => {
  const policy = { capture: { "data.token": "minted" }, pick: ["data"] };
  const { body, captured } = applyPolicy(policy, 201, Buffer.from('{"data":{"token":"a\\/b","id":1}}'));
  expect([body.toString(), captured.get("minted").reveal()]).toEqual(['{"data":{"id":1}}', "a/b"]);
});

test.each([
  "token=abc",
  '{"token":"abc"',
  '{"renamed":"abc"}',
  '[{"token":"abc"},{"token":"d"}]',
  "",
  `${"[".repeat(9999)}${"]".repeat(9999)}`,
])("withholds a successful response that has no value to capture (%#)", (body) => {
  expect(() => filterBody({ capture: { token: "minted" } }, body)).toThrow(
    /^The service returned status 200, .* withheld\.$/,
  );
});

test("returns only the error fields of a failed response, and captures nothing", () => {
  const body = '{"message":"No","error":{"code":7,"input":"x"},"token":"abc","other":1}';
  const result = applyPolicy({ pick: ["id"], capture: { token: "minted" } }, 422, Buffer.from(body));
  expect([result.body.toString(), result.captured.size]).toEqual(['{"message":"No","error":{"code":7}}', 0]);
  expect(filterBody({ pick: ["id"], hide: ["message", "error"] }, body, 422)).toBe("{}");
  expect(filterBody({ hide: ["token"] }, "<html>abc", 502)).not.toContain("abc");
  expect(filterBody({ pick: ["id"] }, "", 204)).toBe("");
});

test("returns any JSON unchanged under an empty policy", async () => {
  const property = fc.property(fc.jsonValue({ stringUnit: "binary" }), (value) => {
    expect(filterBody({}, JSON.stringify(value, null, 1))).toBe(JSON.stringify(value));
  });
  await fc.assert(property, { seed: 3, numRuns: 300 });
});

test("captures the fields that are present, and reports the missing one without the body", () => {
  const policy = { capture: { id: "key-id", secret: "key-secret", expiry: "key-expiry" } };
  const { body, captured, error } = applyPolicy(policy, 201, Buffer.from('{"id":1.50,"secret":"s","renamed":"abc"}'));
  expect([...captured].map(([name, value]) => `${name}=${value.reveal()}`)).toEqual(["key-id=1.50", "key-secret=s"]);
  expect(error).toMatchObject({
    code: "outcome_unknown",
    message: expect.stringMatching(/"expiry".*key-id, key-secret/),
  });
  expect(body.toString()).not.toContain("abc");
});

test("does not capture an inherited property", () => {
  expect(() => filterBody({ capture: { constructor: "minted" } }, "{}")).toThrow(/"constructor"/);
});
