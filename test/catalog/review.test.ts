import { rootCertificates } from "node:tls";
import { expect, test } from "vitest";
import { diffCatalogs } from "../../src/catalog/diff.ts";
import { mapSecretsToDestinations } from "../../src/catalog/secrets.ts";
import { listWarnings } from "../../src/catalog/warnings.ts";
import { createCatalog, createHttpConnection, createPublicKey, createSshConnection } from "./fixtures.ts";

const createSingleCatalog = (connection, name = "repo-read") => createCatalog({ connections: { [name]: connection } });
const listChangeKinds = (before, after) => {
  const filled = Object.entries(diffCatalogs(before, after)).filter(([, sentences]) => sentences.length > 0);
  return filled.map(([kind]) => kind).join(" ");
};

test.each([
  ["payments-prod", createHttpConnection(), "is vague"],
  ["github-token-2", createHttpConnection(), "credential type"],
  ["repo-read", createHttpConnection({ allow: ["* /**"] }), "writes anywhere"],
  ["box-look", createSshConnection({ allow: ["**"] }), "whole shell"],
  ["box-look", createSshConnection({ allow: ["find **"] }), "can run other programs"],
  ["box-look", createSshConnection({ allow: ["git **"], ask: ["git push *"] }), "gets past"],
])("warns about %s (%#)", (name, connection, text) => {
  expect(listWarnings(createSingleCatalog(connection, name))).toEqual([expect.stringContaining(text)]);
});

test("a purposeful name with a narrow scope has no warning", () => {
  expect(
    listWarnings(createSingleCatalog(createHttpConnection({ allow: ["GET /**"] }), "artifact-publish-prod")),
  ).toEqual([]);
});

const READ = { allow: ["GET /**"] };
test.each([
  [createHttpConnection(READ), createHttpConnection(READ), ""],
  [createHttpConnection(), createHttpConnection(READ), "widens"],
  [createHttpConnection(READ), createHttpConnection(), "narrows"],
  [createHttpConnection({ ...READ, ask: ["GET /keys"] }), createHttpConnection(READ), "widens"],
  [createHttpConnection({ ...READ, ask: ["POST /keys"] }), createHttpConnection(READ), "narrows"],
  [createHttpConnection(READ), createHttpConnection({ ...READ, ask: ["GET /keys"] }), "narrows"],
  [createHttpConnection(READ), createHttpConnection({ ask: READ.allow }), "narrows"],
  [createHttpConnection(), createHttpConnection({ private: true }), "widens"],
  [createHttpConnection(), createHttpConnection({ proxy: "http://proxy.test" }), "widens"],
  [createHttpConnection(), createHttpConnection({ follow: ["cdn.test"] }), "widens"],
  [createHttpConnection(), createHttpConnection({ ca: rootCertificates[0] }), "widens"],
  [createHttpConnection(), createHttpConnection({ auth: { type: "bearer", secret: "other" } }), "widens"],
  [createHttpConnection(), createHttpConnection({ check: "DELETE /a" }), "widens"],
  [createHttpConnection(), { ...createHttpConnection(), env: ["T"] }, "notes"],
  [createHttpConnection(), { ...createHttpConnection(), purpose: "Other" }, "notes"],
  [createHttpConnection(), createHttpConnection({ url: "https://other.test" }), "widens narrows notes"],
  [createHttpConnection(), createSshConnection(), "widens notes"],
  [createSshConnection(), createSshConnection({ hostKey: createPublicKey(2) }), "widens"],
  [createSshConnection({ allow: ["**"], ask: ["rm **"] }), createSshConnection({ allow: ["**"] }), "widens"],
])("classifies connection change %#", (before, after, expected) =>
  expect(listChangeKinds(createSingleCatalog(before), createSingleCatalog(after))).toBe(expected),
);

test("ask rules that change in the same way share a sentence", () => {
  const before = createSingleCatalog(createHttpConnection({ allow: ["GET /**"], ask: ["PUT /a", "PUT /b"] }));
  const { widens, narrows } = diffCatalogs(
    before,
    createSingleCatalog(createHttpConnection({ allow: ["GET /**"], ask: ["POST /a", "GET /a", "POST /b", "GET /b"] })),
  );
  expect(widens).toEqual([expect.stringContaining("now asks a person for POST /a, POST /b.")]);
  expect(narrows).toEqual([
    expect.stringContaining("now asks a person for GET /a, GET /b."),
    expect.stringContaining("no longer admits PUT /a, PUT /b."),
  ]);
});

test("suggests a new name for a connection that gains write rules", () => {
  const { notes } = diffCatalogs(
    createSingleCatalog(createHttpConnection(READ)),
    createSingleCatalog(createHttpConnection({ ...READ, ask: ["POST /a"] })),
  );
  expect(notes).toEqual([expect.stringMatching(/can now write.*repo-write/)]);
});

test("operations, profiles, callers and jump hosts are compared", () => {
  const build = ({ op, jump, members = ["op"], uid = 1 } = {}) =>
    createCatalog({
      connections: { jump: createSshConnection(jump), box: createSshConnection({ via: "jump" }) },
      operations: {
        op: { summary: "S", connection: "box", params: { v: { enum: ["a", "b"] } }, run: ["ls", "{v}"], ...op },
      },
      profiles: { p: members },
      callers: { ci: { uid, with: ["p"] } },
    });
  const base = build();
  expect(listChangeKinds(base, build({ op: { approval: "session" } }))).toBe("widens");
  expect(listChangeKinds(base, build({ op: { params: { v: { enum: ["a"] } } } }))).toBe("narrows");
  expect(listChangeKinds(base, build({ op: { run: ["rm", "{v}"] } }))).toBe("widens notes");
  expect(listChangeKinds(base, build({ op: { response: { capture: { a: "s" } } } }))).toBe("widens");
  expect(listChangeKinds(base, build({ uid: 2 }))).toBe("widens");
  expect(diffCatalogs(base, build({ members: ["op", "box"] })).widens.join()).toMatch(/profile p.*caller ci.*uses box/);
  expect(diffCatalogs(base, build({ jump: { port: 2 } })).widens.join()).toContain("box goes through");
  expect(diffCatalogs(base, createCatalog({})).removes).toHaveLength(5);
});

test("a secret's destination changes with origin, CA, proxy and login URLs, and not with rules", () => {
  const auth = { type: "oauth2", clientId: "c", secret: "s", refreshToken: "r", tokenUrl: "https://id.test/token" };
  const listDestinations = (fields) =>
    mapSecretsToDestinations(createSingleCatalog(createHttpConnection({ auth, ...fields }))).get("s")[0];
  const changes = [
    {},
    { url: "https://api.test:8443" },
    { ca: rootCertificates[0] },
    { proxy: "http://proxy.test" },
    { auth: { ...auth, tokenUrl: "https://other.test/token" } },
    { auth: { ...auth, deviceUrl: "https://other.test/device" } },
  ];
  expect(new Set(changes.map(listDestinations)).size).toBe(changes.length);
  expect(listDestinations(READ)).toBe(listDestinations({}));
  expect([
    ...mapSecretsToDestinations(
      createSingleCatalog(createHttpConnection({ auth, clientCertificate: { certificate: "c", key: "k" } })),
    ).keys(),
  ]).toEqual(["s", "r", "c", "k"]);
});
