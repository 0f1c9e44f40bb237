import { spawnSync } from "node:child_process";
import { describe, expect, test } from "vitest";
import { buildOperationTool, describeNames, getToolName } from "../../src/catalog/describe.ts";
import { planCall } from "../../src/catalog/plan.ts";
import { CHANNELS } from "../../src/channels/registry.ts";
import { generateSudoers } from "../../src/channels/ssh/sudoers.ts";
import { hasPrograms } from "../support/requirements.ts";
import {
  catchRefusal,
  createCatalog,
  createHostConnection,
  createHttpConnection,
  createSshConnection,
  getApprovalOrCode,
} from "./fixtures.ts";

const connections = {
  api: createHttpConnection(),
  box: createSshConnection(),
  root: createSshConnection({ user: "root" }),
  fleet: createSshConnection({ hosts: { a: {}, b: { user: "OPS" } } }),
  "edge-prod": createHostConnection(),
  edges: createHostConnection({ name: undefined, hosts: { e1: {} } }),
};
const createCatalogWithOperation = (fields) =>
  createCatalog({ connections, operations: { op: { summary: "Do it", ...fields } } });
const planOperation = (catalog, params, createOperation = "op") =>
  planCall(catalog, { kind: "operation", operation: createOperation, params });
const ANY = { pattern: "(?s).*" };

test("encodes an operation's non-ASCII header values as UTF-8", () => {
  const request = { method: "GET", path: "/a", headers: { "X-Title": "Größe {name}" } };
  const catalog = createCatalogWithOperation({ connection: "api", params: { name: ANY }, request });
  const { headers } = planOperation(catalog, { name: "日本" }).action;
  expect(Buffer.from(headers["x-title"], "latin1").toString()).toBe("Größe 日本");
});

test("values fill one segment, one field or one JSON value", () => {
  const catalog = createCatalogWithOperation({
    summary: "Note on {id}",
    connection: "api",
    params: {
      id: ANY,
      n: { type: "integer", min: 1, max: 9 },
      on: { boolean: true },
      note: { text: { maxLength: 50 } },
    },
    request: { method: "post", path: "/a/{id}", query: { q: "{id}" }, json: { n: "{n}", list: ["{on}", "<{note}>"] } },
  });
  const planned = planOperation(catalog, { id: "a/b?c&d", n: "3", on: "true", note: '","x":"{id}' });
  expect(planned).toMatchObject({ name: "op", approval: "ask", summary: "Note on a/b?c&d" });
  expect(planned.detail).toBe("POST /a/a%2Fb%3Fc%26d?q=a%2Fb%3Fc%26d");
  expect(JSON.parse(planned.action.body.head)).toEqual({ n: 3, list: [true, '<","x":"{id}>'] });
  expect(getApprovalOrCode(() => planOperation(catalog, { id: "%2e%2e", n: 3, on: true, note: "" }))).toBe(
    "invalid_request",
  );
});

test("a value fills exactly one argument and cannot introduce sudo", () => {
  const catalog = createCatalogWithOperation({
    connection: "box",
    params: { v: ANY },
    run: ["nice", "{v}"],
    timeout_s: 5,
  });
  expect(planOperation(catalog, { v: "a; $(id)" }).action).toMatchObject({ command: "nice 'a; $(id)'", timeoutS: 5 });
  expect(getApprovalOrCode(() => planOperation(catalog, { v: "sudo" }))).toBe("use_elevation");
});

describe.each([
  [{ enum: ["a"] }, "a", ["A", "a ", "a;id"]],
  [ANY, "a b", ["-rf", "a/..", "a\\..\\b"]],
  [{ integer: { min: 0, max: 9 } }, 7, [10, -1, 1.5, "1e0", "07", "٣", "1;id"]],
  [{ boolean: true }, false, ["yes", 1, "$(id)"]],
  [{ artifact: true }, "a".repeat(64), ["A".repeat(64), `${"a".repeat(64)}\n`]],
])("the type %j", (spec, validValues, invalidValues) => {
  const catalog = createCatalogWithOperation({ connection: "edge-prod", params: { v: spec }, order: "go" });
  test("accepts only values of the type", () => {
    expect(planOperation(catalog, { v: validValues }).action).toEqual({
      channel: "host",
      connection: "edge-prod",
      order: "go",
      params: { v: validValues },
    });
    for (const v of [
      ...invalidValues,
      "",
      "../x",
      "x".repeat(5000),
      "a\u202e",
      "a\0",
      "a\n",
      "\ud800",
      null,
      [validValues],
      undefined,
    ]) {
      expect(getApprovalOrCode(() => planOperation(catalog, { v }))).toBe("invalid_request");
    }
    expect(getApprovalOrCode(() => planOperation(catalog, { v: validValues, extra: 1 }))).toBe("invalid_request");
  });
});

test("a fleet's operation picks its member by host, and each host connection reads its facts", () => {
  const catalog = createCatalogWithOperation({ connection: "fleet", run: ["uptime"] });
  expect(planOperation(catalog, { host: "b" }).action.connection).toBe("fleet/b");
  expect(getApprovalOrCode(() => planOperation(catalog, { host: "c" }))).toBe("invalid_request");
  expect(planOperation(catalog, {}, "edge_prod_facts")).toMatchObject({
    approval: "session",
    action: { order: "facts" },
  });
  const { action } = planOperation(catalog, { host: "e1" }, "edges_facts");
  expect(action).toEqual({ channel: "host", connection: "edges/e1", order: "facts", params: {} });
});

const createElevation = (argv, params) => ({ connection: "box", approval: "elevation", run: argv, params });
const createPostOperation = (params, request) => ({
  connection: "api",
  params,
  request: { method: "POST", path: "/", ...request },
});
const TEXT = { text: { maxLength: 9 } };

test.each([
  [{ connection: "box", run: ["sudo", "/sbin/x"] }, "Set approval: elevation"],
  [{ connection: "root", run: ["uptime"] }, "Set approval: elevation"],
  ...["sh", "/usr/bin/python3.11", "env", "tee", "vim", "less"].map((program) => [
    createElevation(["sudo", "-n", "-u", "pg", "--", program]),
    "cannot be privileged",
  ]),
  [createElevation(["su", "pg"]), "cannot be privileged"],
  [createElevation(["env", "sudo", "/sbin/x"]), "cannot be privileged"],
  [createElevation(["sudo", "-s", "/sbin/x"]), "sudo takes only"],
  [createElevation(["sudo", "LD_PRELOAD=x", "/sbin/x"]), "sudo takes only"],
  [createElevation(["sudo", "/sbin/{v}"], { v: ANY }), "cannot be parameters"],
  [createElevation(["sudo", "/sbin/x", "{reason}"], { reason: ANY }), "Rename the parameter"],
  [{ connection: "box", run: ["sh", "-c", "echo {v}"], params: { v: ANY } }, "inside a script"],
  [{ connection: "box", run: ["ls", "{v}"], params: { v: { enum: ["-R"] } } }, "starts with -"],
  [{ connection: "box", run: ["ls", "{v}"], params: { v: { integer: { min: -1, max: 1 } } } }, "negative"],
  [{ connection: "box", run: ["ls", "{v}"], params: { v: TEXT } }, "only a value in json"],
  [{ connection: "box", run: ["ls", "{v}"], params: { v: { artifact: true } } }, "host's orders"],
  [{ connection: "box", run: ["ls", "{v}"] }, "{v} is not in params"],
  [{ connection: "box", order: "x" }, "give run"],
  [{ connection: "bix", run: ["ls"] }, "Did you mean box?"],
  [createPostOperation({ v: ANY }), "Nothing uses it"],
  [createPostOperation({ v: { pattern: "(?=a)" } }), "not an RE2 pattern"],
  [createPostOperation({ v: { enum: ["a"], pattern: "a" } }), "Give one type"],
  [createPostOperation({ v: ANY }, { json: { "{v}": "{v}" } }), "never a key"],
  [createPostOperation({ v: TEXT }, { json: { query: '{ a(b: "{v}") }' } }), "Pass it as a variable"],
  [createPostOperation({ v: ANY }, { path: "https://{v}.test/" }), "cannot choose the host"],
  [createPostOperation({}, { path: "https://other.test/" }), "no endpoint"],
])("rejects invalid operation %#", (fields, expectedMessage) => {
  expect(catchRefusal(() => createCatalogWithOperation(fields)).message).toContain(expectedMessage);
});

test("a description includes the scope and no secret's name", () => {
  const catalog = createCatalogWithOperation(createElevation(["sudo", "/sbin/x", "{v}"], { v: { enum: ["a"] } }));
  const description = describeNames(catalog, ["api", "fleet", "edge-prod", "op", "unknown"]);
  expect(description.connections.map(({ name }) => name)).toEqual(["api", "fleet/a", "fleet/b", "edge-prod"]);
  expect(description.operations).toEqual([
    { name: "op", summary: "Do it", params: { v: "one of: a" }, approval: "elevation" },
  ]);
  expect(JSON.stringify(description)).not.toMatch(/secret|AAAA|git\.test/);
  expect(buildOperationTool(catalog.operations.get("op"), catalog.channels).inputSchema).toMatchObject({
    properties: { v: { type: "string", enum: ["a"] }, reference: { type: "string" } },
    required: ["v", "reason", "expected_effect", "rollback"],
  });
});

test("a tool name is valid for every client and differs from the built-in tools", () => {
  const names = ["a-b.c", "wait", `${"x".repeat(60)}1`, `${"x".repeat(60)}2`].map((name) =>
    getToolName(name, CHANNELS),
  );
  expect(names.slice(0, 2)).toEqual(["a_b_c", "op_wait"]);
  expect(new Set(names.filter((name) => /^\w{1,40}$/.test(name))).size).toBe(4);
});

describe("sudoers", () => {
  const createOperation = (argv, params) => ({
    summary: "Do it",
    ...createElevation(["sudo", "-n", ...argv], params),
    connection: "fleet",
  });
  const catalog = createCatalog({
    connections,
    operations: {
      listed: createOperation(["/sbin/x", "--unit={v}", "{host}"], { v: { enum: ["a,b:c", "#d"] } }),
      bare: createOperation(["-u", "pg", "/sbin/y"]),
      open: createOperation(["/sbin/z", "{v}"], { v: ANY }),
      glob: createOperation(["/sbin/z", "*"]),
      relative: createOperation(["z"]),
    },
  });

  test("rules are exact, and an operation that cannot have one is named", () => {
    const lines = generateSudoers(catalog, "fleet/a").split("\n");
    expect(lines.filter((line) => /^[^#]/.test(line))).toEqual([
      "deploy ALL=(root) NOPASSWD: /sbin/x --unit\\=a\\,b\\:c a",
      "deploy ALL=(root) NOPASSWD: /sbin/x --unit\\=\\#d a",
      'deploy ALL=(pg) NOPASSWD: /sbin/y ""',
    ]);
    expect(lines.flatMap((line) => /No rule for (\w+)/.exec(line)?.[1] ?? [])).toEqual(["open", "glob", "relative"]);
    expect(catchRefusal(() => generateSudoers(catalog, "api")).code).toBe("invalid_request");
  });

  test.skipIf(!hasPrograms("visudo"))("visudo accepts the generated rules", () => {
    const env = { PATH: `${process.env.PATH}:/usr/sbin` };
    const checked = spawnSync("visudo", ["-csf", "-"], {
      input: generateSudoers(catalog, "fleet"),
      env,
      encoding: "utf8",
    });
    expect(checked).toMatchObject({ status: 0, stderr: "" });
  });
});
