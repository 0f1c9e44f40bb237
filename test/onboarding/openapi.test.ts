import { mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseCatalog } from "../../src/catalog/parse.ts";
import { planCall } from "../../src/catalog/plan.ts";
import { CHANNELS } from "../../src/channels/registry.ts";
import { readSource } from "../../src/cli/import/source.ts";
import { importOpenapi } from "../../src/cli/openapi/import.ts";
import { findPublicData } from "../support/requirements.ts";

function importDescription(description, only = undefined) {
  const result = importOpenapi(description, only);
  const catalog = parseCatalog({ text: result.text, files: {} }, CHANNELS);
  const call = (operation, params) => {
    const { action, approval } = planCall(catalog, { kind: "operation", operation, params });
    const createJsonBody = action.body && JSON.parse(action.body.head);
    return { request: `${action.method} ${action.origin}${action.path}`, body: createJsonBody, approval };
  };
  return { ...result, catalog, call };
}

const createDescription = (operation, rest = {}) => ({
  openapi: "3.1.0",
  info: { title: "Things" },
  servers: [{ url: "https://{region}.things.test/v1", variables: { region: { default: "eu" } } }],
  paths: { "/things/{id}": { post: { operationId: "doThing", ...operation } } },
  ...rest,
});
const createJsonBody = (schema) => ({ requestBody: { content: { "application/json": { schema } } } });
const sampleDirectory = findPublicData("openapi");

describe.skipIf(!sampleDirectory)("public descriptions", () => {
  const loadSample = async (file, only = undefined) =>
    importDescription((await readSource(join(sampleDirectory, file))).description, only);
  const listRejectedIds = ({ problems }) => problems.map((problem) => problem.split(" ")[0]);

  test("petstore", async () => {
    const pets = await loadSample("petstore.yaml");
    const base = "https://petstore3.swagger.io/api/v3";
    expect(pets.catalog.operations.size).toBe(18);
    expect(listRejectedIds(pets)).toEqual(["uploadFile"]);
    expect(pets.call("get_pet_by_id", { pet_id: 7 })).toEqual({ request: `GET ${base}/pet/7`, approval: "session" });
    expect(pets.call("find_pets_by_status", { status: "sold" }).request).toBe(
      `GET ${base}/pet/findByStatus?status=sold`,
    );
    expect(pets.call("add_pet", { name: "Rex", photo_urls: "u" })).toEqual({
      request: `POST ${base}/pet`,
      body: { name: "Rex", photoUrls: ["u"] },
      approval: "ask",
    });
    expect(() => pets.call("get_pet_by_id", { pet_id: "../user" })).toThrow("must be an integer");
  });

  test("ollama, with only", async () => {
    const ollama = await loadSample("ollama.yaml", ["generate", "list"]);
    expect([...ollama.catalog.operations.keys()]).toEqual(["generate", "list"]);
    expect(ollama.call("generate", { model: "m", prompt: 'a "b"' }).body).toEqual({ model: "m", prompt: 'a "b"' });
    await expect(loadSample("ollama.yaml", ["generat"])).rejects.toThrow(/no operation generat\b.*generate/);
  });

  test("keto names no server, and has a DELETE that would take everything without its filters", async () => {
    const keto = await loadSample("keto.json");
    expect(keto.warnings[0]).toContain("needs its url");
    expect(listRejectedIds(keto)).toEqual(["deleteRelationships", "checkOplSyntax", "batchCheckPermission"]);
  });
});

test("keeps types, bounds and patterns, through $ref and allOf", () => {
  const Base = { required: ["n"], properties: { n: { type: "integer", exclusiveMinimum: 0, maximum: 5 } } };
  const extension = { required: ["id"], properties: { id: { type: ["string", "null"], pattern: "^a+$" } } };
  const schema = { allOf: [{ $ref: "#/components/schemas/Base" }, extension] };
  const { call } = importDescription(createDescription(createJsonBody(schema), { components: { schemas: { Base } } }));
  expect(call("do_thing", { id: "x y", n: 5, id_2: "aa" })).toMatchObject({
    request: "POST https://eu.things.test/v1/things/x%20y",
    body: { n: 5, id: "aa" },
  });
  expect(() => call("do_thing", { id: "x", n: 0, id_2: "aa" })).toThrow("from 1 to 5");
  expect(() => call("do_thing", { id: "x", n: 1, id_2: "ab" })).toThrow("match");
});

test("preserves the text of unquoted YAML numbers in enums and server variables", async () => {
  using directory = mkdtempDisposableSync(join(tmpdir(), "sp-openapi-"));
  const file = join(directory.path, "api.yaml");
  writeFileSync(
    file,
    `openapi: 3.0.0
servers: [{ url: "https://api.test/{version}", variables: { version: { default: 1.10 } } }]
paths:
  /things:
    post:
      operationId: doThing
      parameters:
        - { name: zip, in: query, required: true, schema: { type: string, enum: [01234, 1e3, True, 12345678901234567890] } }
      requestBody:
        content:
          application/json:
            schema: { properties: { release: { type: string, const: 2.0 }, count: { type: integer, enum: [0x10] } } }
`,
  );
  const { call } = importDescription((await readSource(file)).description);
  for (const zip of ["01234", "1e3", "True", "12345678901234567890"]) {
    expect(call("do_thing", { zip, release: "2.0", count: 16 })).toMatchObject({
      request: `POST https://api.test/1.10/things?zip=${zip}`,
      body: { release: "2.0", count: 16 },
    });
  }
});

test.each([
  [createJsonBody({ $ref: "other.yaml#/Thing" }), "another file"],
  [createJsonBody({ $ref: "#/components/schemas/Loop" }), "cannot be resolved"],
  [createJsonBody({ $ref: "#/components/schemas/Tree" }), "nested"],
  [createJsonBody({ required: ["price"], properties: { price: { type: "number" } } }), "price (number)"],
  [{ parameters: [{ name: "sid", in: "cookie", required: true }] }, "sid is a cookie"],
  [{ security: [{ a: [], b: [] }] }, "a with b"],
  [{ parameters: [{ name: "id", in: "path", schema: { enum: [".."] } }] }, ".. segment"],
])("reports an unsupported operation (%#)", (operation, cause) => {
  const schemas = {
    Loop: { $ref: "#/components/schemas/Loop" },
    Tree: { required: ["next"], properties: { next: { $ref: "#/components/schemas/Tree" } } },
  };
  const { problems, catalog } = importDescription(createDescription(operation, { components: { schemas } }));
  expect(problems).toEqual([expect.stringContaining(cause)]);
  expect(catalog.operations.size).toBe(0);
});

test("any description yields a catalog operation or a reported error", async () => {
  const keywords = [
    "type",
    "string",
    "array",
    "integer",
    "items",
    "enum",
    "properties",
    "required",
    "allOf",
    "oneOf",
    "pattern",
    "minimum",
    "$ref",
    "#/info",
    "{id}",
  ];
  const keyword = fc.constantFrom(...keywords);
  const arbitrarySchema = fc.anything({
    key: keyword,
    values: [keyword, fc.integer(), fc.constant(null)],
    maxDepth: 4,
  });
  const property = fc.property(arbitrarySchema, fc.string(), (schema, text) => {
    const parameters = [{ name: text, in: "query", required: true, schema }];
    for (const operation of [createJsonBody(schema), { parameters, summary: text, operationId: text }]) {
      const { catalog, problems } = importDescription(createDescription(operation, { info: { title: text } }));
      expect(catalog.operations.size + problems.length).toBe(1);
    }
  });
  await fc.assert(property, { seed: 7, numRuns: 150 });
});
