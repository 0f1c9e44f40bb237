import { expect, test } from "vitest";
import { stringify } from "yaml";
import { addEntries } from "../../src/catalog/edit.ts";
import { planCall } from "../../src/catalog/plan.ts";
import { createHttpConnection, createSshConnection, parseCatalogText } from "./fixtures.ts";

const JSON_NUMBERS = ["1.10", "1.0", "1e3", "1E+3", "-0", "12345678901234567890", "0.10000000000000000001", "1e999"];
const OTHER_NUMBERS = ["01234", "0x1F", "0o17", "+1", ".5", "1.", ".inf", ".nan"];

function createCatalog(operation) {
  const connections = stringify({ connections: { api: createHttpConnection(), box: createSshConnection() } });
  return parseCatalogText(
    addEntries(`${connections}operations:\n  op: { summary: S, ${operation} }`, { profiles: { p: ["op"] } }),
  );
}
const createRequest = (fields) => `connection: api, request: { method: POST, path: /a, ${fields} }`;
const planAction = (operation, params = {}) =>
  planCall(createCatalog(operation), { kind: "operation", operation: "op", params }).action;
const planJson = (json) => planAction(createRequest(`json: ${json}`)).body.head.toString();

test("a postal code and a version in json are sent as written", () => {
  expect(planJson("{ zip: 01234, version: 1.10 }")).toBe('{"zip":"01234","version":1.10}');
});

test.each(JSON_NUMBERS)("%s in json is sent as that number", (source) => {
  expect(planJson(`[${source}]`)).toBe(`[${source}]`);
});

test.each(OTHER_NUMBERS)("%s in json, which is no JSON number, is sent as that string", (source) => {
  expect(planJson(`[${source}]`)).toBe(`["${source}"]`);
});

test.each([...JSON_NUMBERS, ...OTHER_NUMBERS, "True", "FALSE"])(
  "%s keeps its spelling in a query, a header, argv and an enum",
  (source) => {
    const { path, headers } = planAction(createRequest(`query: { v: ${source} }, headers: { v: ${source} }`));
    expect([path, headers.v]).toEqual([`/a?v=${encodeURIComponent(source)}`, source]);
    expect(createCatalog(`connection: box, run: [echo, ${source}]`).operations.get("op").does.run[1]).toBe(source);
    const withEnum = `params: { v: { enum: [${source}] } }, ${createRequest('headers: { v: "{v}" }')}`;
    expect(planAction(withEnum, { v: source }).headers.v).toBe(source);
  },
);

test("an alias of a number takes the type of its own location", () => {
  const { path, body } = planAction(createRequest("json: [&version 1.10], query: { v: *version }"));
  expect([path, body.head.toString()]).toEqual(["/a?v=1.10", "[1.10]"]);
});

test("a change of spelling changes the operation's digest", () => {
  const getDigest = (source) => createCatalog(createRequest(`json: [${source}]`)).operations.get("op").digest;
  expect(new Set(["1.1", "1.10", '"1.10"'].map(getDigest)).size).toBe(3);
});
