import { expect, test } from "vitest";
import { diffCatalogs } from "../../src/catalog/diff.ts";
import { parseCatalog } from "../../src/catalog/parse.ts";
import { planCall } from "../../src/catalog/plan.ts";
import { CHANNELS } from "../../src/channels/registry.ts";
import { buildGrantView } from "../../src/gate/views.ts";
import { createBody } from "../../src/protocol/body.ts";

const HOST_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJt9C+9GITeDWKzvcpAlyyDEGU7yZ1GfbHxR0JMwGnXK";

function createCatalog({ http = {}, ssh = {}, limits = {}, operations = {} } = {}) {
  const hosts = { a: { hostKey: HOST_KEY }, b: { hostKey: HOST_KEY, deny: ["halt"] } };
  const connections = {
    api: { purpose: "Test", ...limits, http: { url: "https://localhost", allow: ["* /**"], ...http } },
    web: { purpose: "Test", ssh: { user: "agent", key: "key", hosts, allow: ["**"], ...ssh } },
  };
  return parseCatalog({ text: JSON.stringify({ connections, operations }), files: {} }, CHANNELS);
}

const catalog = createCatalog({ http: { deny: ["GET /tokens/**", "DELETE /items/*"] }, ssh: { deny: ["reboot **"] } });
const planHttp = (method, path, headers, body) =>
  planCall(catalog, { kind: "http", connection: "api", method, path, headers }, body);

test.each(["/tokens", "/TOKENS/1", "/%74okens", "/tokens.json", "/tokens;x/1"])("a deny rule refuses %s", (path) => {
  for (const method of ["GET", "HEAD"]) expect(() => planHttp(method, path)).toThrow("api denies GET /tokens/**");
});

test("a deny rule leaves other methods and paths allowed", () => {
  expect([planHttp("PUT", "/tokens").approval, planHttp("GET", "/items/1").approval]).toEqual(["session", "session"]);
});

test("a deny rule refuses a POST that may override its method", () => {
  const headers = { "content-type": "application/json; charset=utf-16" };
  expect(() => planHttp("POST", "/items/1", headers, createBody(Buffer.from("{}")))).toThrow("denies DELETE");
});

test.each(["reboot", "/sbin/reboot -f", "true && reboot"])(
  "a fleet's deny rule refuses `%s` on each host",
  (command) => {
    for (const connection of ["web/a", "web/b"]) {
      expect(() => planCall(catalog, { kind: "ssh", connection, command })).toThrow("denies reboot **");
    }
  },
);

test("removing a deny rule widens, and adding one narrows", () => {
  expect(diffCatalogs(catalog, createCatalog()).widens).toContain("web/a no longer denies reboot **.");
  expect(diffCatalogs(createCatalog(), catalog)).toMatchObject({
    widens: [],
    narrows: expect.arrayContaining(["api at https://localhost now denies DELETE /items/*, GET /tokens/**."]),
  });
});

test("a grant prompt lists deny rules", () => {
  expect(buildGrantView(catalog, "api").scope).toContain("deny  GET /tokens/**  on https://localhost");
});

test("an empty deny list does not change a digest", () => {
  const getDigest = (http) => createCatalog({ http }).connections.get("api").digest;
  expect(getDigest({ deny: [] })).toBe(getDigest({}));
});

test("a longer maxApprovalWindow widens, and none narrows", () => {
  const [before, longer, none] = ["5m", "2H", "none"].map((maxApprovalWindow) =>
    createCatalog({ limits: { maxApprovalWindow } }),
  );
  expect(diffCatalogs(before, longer).widens).toEqual(["api: maxApprovalWindow changes from 5m to 2h."]);
  expect(diffCatalogs(before, none).narrows).toEqual(["api: maxApprovalWindow changes from 5m to none."]);
});

test.each([30, "30", "0m", "13h", "soon", "none"])("rejects approvalTimeout: %s", (approvalTimeout) => {
  expect(() => createCatalog({ limits: { approvalTimeout } })).toThrow("Write a duration with its unit");
});

test("rejects an elevation whose approvalTimeout exceeds 15m", () => {
  const request = { method: "POST", path: "/restart" };
  const restart = { summary: "Restart", connection: "api", request, approval: "elevation", approvalTimeout: "16m" };
  expect(() => createCatalog({ operations: { restart } })).toThrow("at most 15m");
});
