import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parseCatalog } from "../../src/catalog/parse.ts";
import { CHANNELS } from "../../src/channels/registry.ts";
import { reviewCatalog } from "../../src/client/catalog-review.ts";
import { hasPrograms } from "../support/requirements.ts";
import { SP, startSealpost } from "../support/sealpost.ts";
import { createCertificates, startService } from "../support/tls.ts";
import { TOKEN } from "./fixture.ts";

let sealpost;
let service;
let http;
const createCatalog = (overrides = {}) => ({
  connections: {
    code: { purpose: "Code", http: { ...http, ...overrides } },
    wiki: { purpose: "Wiki", http: { ...http, allow: ["GET /wiki"] } },
  },
});
const callPath = (path) => sealpost.sp(["http", "code", "GET", path, "-H", "Authorization: Bearer from-caller"]);

beforeAll(async () => {
  const { cert, key } = createCertificates();
  service = await startService(
    ({ headers, socket }, response) =>
      response.end(`token=${"authorization" in headers} certificate=${"raw" in socket.getPeerCertificate()}`),
    { requestCert: true, rejectUnauthorized: false },
  );
  http = {
    url: service.url,
    ca: service.ca,
    auth: { type: "bearer", secret: "token" },
    clientCertificate: { certificate: "cert", key: "key" },
    allow: ["GET /acme/**"],
    deny: ["GET /admin/**"],
    anonymous: ["GET /**"],
  };
  sealpost = await startSealpost({ catalog: createCatalog(), secrets: { token: TOKEN, cert, key } });
  await sealpost.grant("code");
  await sealpost.grant("wiki");
});
afterAll(async () => {
  await sealpost.close();
  service.close();
});

test("an anonymous call has no credential or client certificate, also after an authenticated call", async () => {
  expect((await callPath("/acme/api")).stdout).toContain("token=true certificate=true");
  expect((await callPath("/public/library")).stdout).toContain("token=false certificate=false");
});

test("deny takes precedence over anonymous", async () => {
  expect((await callPath("/Admin/users")).stderr).toContain("denies GET /admin/**");
});

test("anonymous is rejected beside private", () => {
  const text = JSON.stringify(createCatalog({ private: true }));
  expect(() => parseCatalog({ text, files: {} }, CHANNELS)).toThrow("cannot be combined with private");
});

test("a new anonymous rule is reported as widening", async () => {
  const text = JSON.stringify(createCatalog({ anonymous: ["GET /**", "POST /search"] }));
  const review = await reviewCatalog(sealpost.operator, { text, files: {} });
  expect(JSON.stringify(review)).toMatch(/"widens":\["[^"]*now sends with no credential POST \/search/);
});

test("the grant prompt lists anonymous rules", () => {
  const connection = parseCatalog({ text: JSON.stringify(createCatalog()), files: {} }, CHANNELS).connections.get(
    "code",
  );
  const { ruleLines } = CHANNELS.find(({ name }) => name === "http").describeScope(connection);
  expect(ruleLines).toContain(`anonymous GET /**  on ${service.url}`);
});

describe.skipIf(!hasPrograms("bwrap", "curl"))("under sp run", () => {
  const runScript = async (flags, script) => {
    const { stdout, stderr } = await sealpost.sp(["run", "--with", "code,wiki", ...flags, "--", "sh", "-c", script]);
    return stdout + stderr;
  };

  test("an allow rule takes precedence over another connection's anonymous rule", async () => {
    expect(await runScript([], `curl -sS ${service.url}/wiki ${service.url}/public`)).toBe(
      "token=true certificate=truetoken=false certificate=false",
    );
  });

  test("a sandbox needs --pass for an anonymous call, through every frontend", async () => {
    const sp = `${process.execPath} ${SP}`;
    const curl = `curl -sS ${service.url}/public`;
    const script = `${curl}; ${sp} http code GET /public; ${sp} run --with code -- ${curl}`;
    expect((await runScript(["--sandbox"], script)).match(/sandbox does not pass/g)).toHaveLength(3);
    const output = await runScript(["--sandbox", "--pass", `localhost:${service.port}`], script);
    expect(output.match(/token=false/g)).toHaveLength(3);
  });
});
