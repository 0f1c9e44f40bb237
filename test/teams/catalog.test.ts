import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { replaceLayer } from "../../src/catalog/layers.ts";
import { parseCatalog } from "../../src/catalog/parse.ts";
import { parseSecretReference } from "../../src/catalog/secret-reference.ts";
import { CHANNELS } from "../../src/channels/registry.ts";
import { formatPublicKey, generateKey } from "../../src/crypto/ssh-private-key.ts";
import { createCertificates } from "../support/tls.ts";

const hostKey = formatPublicKey(generateKey("host").privateKey);
const createHttp = (secret, more = {}) => ({
  purpose: "Test",
  http: { url: "https://shop.example.com", auth: { type: "bearer", secret }, allow: ["GET /**"], ...more },
});
const createSsh = (key, more = {}) => ({
  purpose: "Test",
  ssh: { host: "a.example.com", user: "deploy", key, hostKey, ...more },
});
const createOperation = (connection, more = {}) => ({
  summary: "Test",
  connection,
  request: { method: "POST", path: "/x" },
  ...more,
});
const parseLayers = (personal, team, [files, teamFiles] = [{}, {}]) =>
  parseCatalog(
    replaceLayer({ text: stringify(personal), files }, "team", { text: stringify(team), files: teamFiles }),
    CHANNELS,
  );

describe("layers", () => {
  const personal = {
    connections: { mine: createHttp("my-token"), bastion: createSsh("my-key") },
    operations: { deploy_it: createOperation("mine") },
    profiles: { daily: ["mine"] },
    callers: { ci: { uid: 7, with: ["mine"] } },
  };
  const connections = { shared: createHttp("team-token") };

  test.each([
    [
      "a connection's name",
      { connections: { mine: createHttp("x") } },
      "The name mine is in two layers, default and team",
    ],
    ["a profile's name", { connections: { daily: createHttp("x") } }, "The name daily is in two layers"],
    [
      "an operation's name",
      { connections, operations: { deploy_it: createOperation("shared") } },
      "name deploy_it is in two",
    ],
    ["a tool's name", { connections, operations: { "deploy-it": createOperation("shared") } }, "The tool name"],
    ["a caller's name", { callers: { ci: { uid: 8, with: ["mine"] } } }, "The caller ci is in two layers"],
    ["a caller's uid", { callers: { other: { uid: 7, with: ["mine"] } } }, "Another caller has this uid"],
    ["a secret", { connections: { shared: createHttp("my-token") } }, "The secret my-token is in two layers"],
    ["an SSH key", { connections: { shared: createSsh("my-key") } }, "The secret my-key is in two layers"],
    [
      "a secret, for a capture",
      { connections, operations: { mint: createOperation("shared", { response: { capture: { key: "my-token" } } }) } },
      "The secret my-token is in two layers",
    ],
    ["a secret, for a source", { secrets: { "my-token": "pass://x" } }, "No connection in this file uses this secret"],
    ["a connection, for an operation", { operations: { wipe: createOperation("mine") } }, "is in the layer default"],
    ["a connection, as a jump host", { connections: { inner: createSsh("k", { via: "bastion" }) } }, "in this file"],
  ])("refuses a layer that uses %s of another layer", (_title, team, message) => {
    expect(() => parseLayers(personal, team)).toThrow(message);
    expect(() => parseLayers(personal, team)).toThrow(/not valid, in the layer team\.\n {2}line \d+/);
  });

  test("keeps each layer's secrets and connections to itself", () => {
    const team = {
      connections: { shared: createHttp("my-token") },
      operations: { wipe: createOperation("mine") },
    };
    const message = /secret my-token is in two layers.*is in the layer default, which alone/s;
    expect(() => parseLayers(personal, team)).toThrow(message);
    expect(() => parseLayers(team, personal)).toThrow("is in the layer team, which alone");
  });

  test("lets profiles and callers name another layer's entries", () => {
    const catalog = parseLayers(
      { ...personal, profiles: { daily: ["mine", "shared"] }, callers: { ci: { uid: 7, with: ["release"] } } },
      { connections, profiles: { release: ["shared", "deploy_it"] } },
    );
    expect(Object.fromEntries(catalog.profiles)).toEqual({
      daily: ["mine", "shared"],
      release: ["shared", "deploy_it"],
    });
  });

  test("gives each layer its own file of one name", () => {
    const authorities = [createCertificates().ca, createCertificates().ca];
    const catalog = parseLayers(
      { connections: { mine: createHttp("a", { ca: "ca.pem" }) } },
      { connections: { shared: createHttp("b", { ca: "ca.pem" }) } },
      authorities.map((ca) => ({ "ca.pem": ca })),
    );
    const actual = [...catalog.connections.values()].map(({ endpoints }) => endpoints[0].ca.trim());
    expect(actual).toEqual(authorities.map((ca) => ca.trim()));
  });

  test("refuses a 33rd named layer", () => {
    const addLayer = (source, index) => replaceLayer(source, `layer-${index}`, { text: "{}", files: {} });
    const source = [...Array(32).keys()].reduce(addLayer, { text: "", files: {} });
    expect(() => addLayer(source, 32)).toThrow("at most 32");
  });
});

describe("secret references", () => {
  test.each([
    ["op://Team Vault/GitHub/admin/token", "Team Vault/GitHub/admin/token", undefined],
    ["op://Team/deploy/private key?ssh-format=openssh", "Team/deploy/private key?ssh-format=openssh", undefined],
    ["bw://Shop (prod)#API key", "Shop (prod)", "API key"],
    ["pass://team/café@example.com#all", "team/café@example.com", "all"],
    ["vault://kv/team/shop#token", "kv/team/shop", "token"],
  ])("parses %s", (text, path, field) => {
    expect(parseSecretReference(text)).toMatchObject({ path, field });
  });

  test.each([
    "pass://--clip",
    "pass://-c",
    "pass://a/../b",
    "pass://a\nb",
    "pass://a\u3164b",
    "bw://--session=x",
    "vault://-address=elsewhere/a#b",
    "vault://secret/shop",
    "op://Team/$ITEM/token",
    "op://Team/item",
    `pass://${"a".repeat(600)}`,
  ])("refuses %j", (text) => {
    expect(() => parseSecretReference(text)).toThrow("not of the form");
  });

  test("does not repeat a value that was pasted in place of a reference", () => {
    const team = { connections: { shared: createHttp("token") }, secrets: { token: "tok_5f1d0c7b9a3e" } };
    expect(() => parseLayers({}, team)).toThrow(/^(?!.*tok_5f1d).*not a reference/s);
  });

  test("never yields an argument that is an option or leaves the store", async () => {
    const pathArbitrary = fc.string({ unit: fc.constantFrom(..."-./# a\n$"), maxLength: 8 });
    const property = fc.property(fc.constantFrom("bw", "pass", "vault"), pathArbitrary, (scheme, text) => {
      let path;
      try {
        ({ path } = parseSecretReference(`${scheme}://${text}`));
      } catch (error) {
        return error.code === "invalid_request";
      }
      return !/^[-/ ]|[\n$]/.test(path) && !path.split("/").includes("..");
    });
    await fc.assert(property, { seed: 21, numRuns: 5000 });
  });
});
