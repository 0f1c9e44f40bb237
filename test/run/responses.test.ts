import { execFileSync } from "node:child_process";
import { generateKeyPairSync, randomBytes } from "node:crypto";
import { existsSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { brotliCompressSync, deflateRawSync, deflateSync, gzipSync, zstdCompressSync } from "node:zlib";
import * as fc from "fast-check";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { reviewCatalog } from "../../src/client/catalog-review.ts";
import { MAX_BUFFERED_BYTES } from "../../src/frontends/proxy/relay.ts";
import { hasPrograms } from "../support/requirements.ts";
import { runProgram, startSealpost } from "../support/sealpost.ts";
import { startRawService } from "./raw-service.ts";

const TOKEN = "tok_7c1e9b04d5a2486f93be";
const MASK = "[redacted]".padEnd(TOKEN.length, "*");
const ACCENTED_SECRET = "pässwörd-5d1f8a07c3";
const FIXTURE_TOKEN = `ghp_${randomBytes(18).toString("hex")}`;
const VALIDATORS = ['ETag: "v1"', "Content-MD5: AAAA", "Digest: sha-256=AAAA", "x-amz-checksum-crc32: AAAA"];
const VALIDATOR_PATTERN = /etag|md5|digest|checksum/i;
const ENCODERS = [
  ["gzip", gzipSync],
  ["br", brotliCompressSync],
  ["zstd", zstdCompressSync],
  ["deflate", deflateSync],
  ["deflate", deflateRawSync],
];

let service;
let sealpost;
let mcp;

function createCatalog(stateSettings) {
  const endpoint = { insecure: true, auth: { type: "bearer", secret: "token" }, allow: ["* /**"] };
  const http = [
    { ...endpoint, url: `${service.url}/api` },
    { ...endpoint, url: `${service.url}/state`, ...stateSettings },
  ];
  return { connections: { "files-use-test": { purpose: "Test", http } } };
}

beforeAll(async () => {
  service = await startRawService();
  const secrets = { token: TOKEN, accented: ACCENTED_SECRET };
  sealpost = await startSealpost({ catalog: createCatalog({ redact: "stored-only" }), secrets });
  await sealpost.grant("files-use-test");
  mcp = await sealpost.mcp();
});
afterAll(() => sealpost.close());

const runCommand = (argv, options?) => sealpost.sp(["run", "--with", "files-use-test", "--", ...argv], options);
const runCurl = (...args) => runCommand(["curl", "-sS", ...args]);
const runHttp = (url, ...args) => sealpost.sp(["http", "files-use-test", "GET", url, ...args]);
const callTool = (path, options = {}) =>
  mcp.call("http_request", { connection: "files-use-test", method: "GET", path, ...options });
const readOutputFile = (name) => readFileSync(join(sealpost.cwd, name));
const toHeaderBytes = (text) => Buffer.from(text).toString("latin1");

describe.skipIf(!hasPrograms("curl"))("a file", () => {
  test.for([
    ["tar", ["cf", "archive", "key.pem", "fixture.txt"], "archive", "application/x-tar"],
    ["zip", ["-0", "archive.zip", "key.pem", "fixture.txt"], "archive.zip", "application/octet-stream"],
  ])(
    "made by %s with a test key and a token fixture arrives byte for byte",
    async ([program, args, name, type], context) => {
      context.skip(!hasPrograms(program));
      const cwd = mkdtempSync(join(sealpost.dir, "archive-"));
      writeFileSync(
        join(cwd, "key.pem"),
        generateKeyPairSync("ed25519").privateKey.export({ type: "pkcs8", format: "pem" }),
      );
      writeFileSync(join(cwd, "fixture.txt"), `${FIXTURE_TOKEN}\n`);
      execFileSync(program, args, { cwd });
      const body = readFileSync(join(cwd, name));
      const url = service.addRoute(`/api/${name}`, { headers: [`Content-Type: ${type}`], body });
      expect(await runCurl(url)).toMatchObject({ bytes: body, stderr: "", code: 0 });
      expect(await runHttp(url)).toMatchObject({ bytes: body, stderr: "", code: 0 });
      await runHttp(url, "-o", `${program}.cli`);
      await callTool(url, { save_to: `${program}.mcp` });
      expect([readOutputFile(`${program}.cli`), readOutputFile(`${program}.mcp`)]).toEqual([body, body]);
    },
  );

  test("of text is masked for stored secrets only, unless a model reads it", async () => {
    const body = `${TOKEN} ${FIXTURE_TOKEN}\n`;
    const url = service.addRoute("/api/notes.txt", { headers: ["Content-Type: text/plain"], body });
    expect((await runCurl(url)).stdout).toBe(`${MASK} ${FIXTURE_TOKEN}\n`);
    for (const text of [(await callTool(url)).body, (await runHttp(url)).stdout]) {
      expect(text).toContain(MASK);
      expect(text).not.toContain(FIXTURE_TOKEN);
    }
  });

  test.each([
    ["before", `\0header ${TOKEN} end`],
    ["long after", `${TOKEN} ${"line\n".repeat(40_000)}\0`],
  ])("with a binary byte %s a stored secret fails with secret_in_response", async (_position, body) => {
    const url = service.addRoute("/api/dump.bin", { headers: ["Content-Type: application/octet-stream"], body });
    const { code, stdout, stderr } = await runCurl("--fail", url);
    expect([code === 0, stdout.includes(TOKEN)]).toEqual([false, false]);
    expect(stderr).toContain(`secret_in_response: stopped the response from ${url}`);
    expect(await runHttp(url, "-o", "dump.bin")).toMatchObject({
      code: 69,
      stderr: expect.stringContaining("secret_in_response"),
    });
    expect(existsSync(join(sealpost.cwd, "dump.bin"))).toBe(false);
  });

  test("that is binary gives no range that is near a stored secret", async () => {
    const url = service.addRoute("/api/part.tar", {
      headers: ["Content-Type: application/x-tar"],
      body: `a ${TOKEN} b`,
    });
    expect((await runCurl("-r", "4-9", url)).stdout).toContain("secret_in_response");
  });
});

describe.skipIf(!hasPrograms("curl"))("a mask", () => {
  test.each([
    ["a known length", 0, []],
    ["an unknown length", 4096, []],
    ["a range", 0, ["-r", "100000-"]],
  ])("in a response with %s is reported with the URL, and removes the validators", async (_name, chunkSize, args) => {
    const body = `${"line\n".repeat(40_000)}${TOKEN}\n${TOKEN}\n`;
    const url = service.addRoute("/api/masked", { headers: VALIDATORS, body, chunkSize });
    const { stdout, stderr, code } = await runCurl("-i", ...args, url);
    expect([stderr, code]).toEqual([`sp: masked a secret in the response from ${url}\n`, 0]);
    expect(stdout.endsWith(`${MASK}\n${MASK}\n`)).toBe(true);
    expect(stdout).not.toMatch(VALIDATOR_PATTERN);
  });

  test("after validators were sent breaks the transfer before the masked bytes", async () => {
    const body = `${"line\n".repeat(MAX_BUFFERED_BYTES / 4)}${TOKEN}\n`;
    const url = service.addRoute("/api/large", { headers: VALIDATORS, body });
    const { stdout, stderr, code } = await runCurl(url);
    expect([code === 0, body.startsWith(stdout), stdout.includes(TOKEN)]).toEqual([false, true, false]);
    expect(stderr).toContain(`sp: masked a secret in the response from ${url}`);
  });

  test("is reported with the URL by sp http, and removes the validators from an MCP result", async () => {
    const url = service.addRoute("/api/echo", { headers: VALIDATORS, body: TOKEN });
    expect((await runHttp(url)).stderr).toBe(`sp: masked 1 secret in the response from ${url}.\n`);
    expect((await callTool(url)).headers).toEqual({ "content-length": `${TOKEN.length}` });
  });

  test("covers the status text and the names and UTF-8 values of headers, and keeps the body's validators", async () => {
    const headers = [`X-Echo: ${toHeaderBytes(ACCENTED_SECRET)}`, `${TOKEN.replace("t", "T")}: 1`, 'ETag: "v1"'];
    const url = service.addRoute("/api/head", { status: `401 Bad ${TOKEN}`, headers });
    const { stdout, stderr } = await runCurl("-i", url);
    expect(stdout).toContain(`401 Bad ${MASK}\r\n`);
    expect(stdout).toContain('ETag: "v1"');
    expect(stdout).not.toMatch(/7c1e9b04|5d1f8a07/);
    expect(stderr).toContain(url);
  });
});

describe.skipIf(!hasPrograms("curl"))("an encoded response", () => {
  const text = "line\n".repeat(1400);
  const addEncodedRoute = (coding, body) =>
    service.addRoute("/api/object", { headers: [`Content-Encoding: ${coding}`, "Content-Type: text/plain"], body });

  test.each(ENCODERS)("in %s keeps its bytes in a file, and is decoded for a model", async (coding, encode) => {
    const url = addEncodedRoute(coding, encode(text));
    await runHttp(url, "-o", "object");
    expect(readOutputFile("object")).toEqual(encode(text));
    expect((await callTool(url)).body).toBe(text);
  });

  test("keeps its encoding and length for GET and HEAD, and only identity is requested", async () => {
    const body = gzipSync(text);
    const url = addEncodedRoute("gzip", body);
    for (const option of ["-i", "-I"]) {
      const { stdout } = await runCurl(option, "-H", "Accept-Encoding: gzip", url);
      expect(stdout).toContain(`Content-Length: ${body.length}\r\nContent-Encoding: gzip\r\n`);
      expect(service.requests.at(-1).headers["accept-encoding"]).toBe("identity");
    }
  });

  test.each(ENCODERS)(
    "in %s with a stored secret releases nothing to a tool, even in a range",
    async (coding, encode) => {
      const url = addEncodedRoute(coding, encode(`${randomBytes(30_000).toString("hex")} ${TOKEN}`));
      const { stdout } = await runCommand(["sh", "-c", `curl -sS ${url}; curl -sS -r 0-99 ${url}`]);
      expect(stdout).toMatch(/^(sealpost: secret_in_response: .*\n.*\n){2}$/);
    },
  );

  test("that cannot be searched after a POST is not reported as a refusal", async () => {
    const url = addEncodedRoute("gzip", Buffer.concat(Array(9).fill(gzipSync(Buffer.alloc(8 << 20)))));
    const result = await callTool(url, { method: "POST", save_to: "expanded" });
    expect(result).toMatchObject({ outcome: "failed", code: "outcome_unknown" });
  });

  test("with a label that names no compression is delivered and searched", async () => {
    const { stdout } = await runCurl("-i", addEncodedRoute("aws-chunked", `a ${TOKEN} b`));
    expect(stdout).toMatch(/^HTTP\/1.1 200 OK\r\n.*Content-Encoding: aws-chunked\r\n/s);
    expect(stdout).toContain(`a ${MASK} b`);
  });
});

test.skipIf(!hasPrograms("curl"))("non-ASCII header bytes pass unchanged in both directions", async () => {
  const url = service.addRoute("/api/title", ({ headers }) => ({ headers: [`X-Title: ${headers["x-title"]}`] }));
  const title = "Größe voilà";
  expect((await runCurl("-i", "-H", `X-Title: ${title}`, url)).stdout).toContain(`X-Title: ${title}\r\n`);
  await runHttp(url, "-H", `X-Title: ${title}`);
  expect((await callTool(url, { headers: { "X-Title": title } })).headers["x-title"]).toBe(title);
  expect(service.requests.slice(-3).map(({ headers }) => headers["x-title"])).toEqual(
    Array(3).fill(toHeaderBytes(title)),
  );
});

test.each(["GET", "POST"])("an unasked 100 Continue before the response to a %s is skipped", async (method) => {
  const url = service.addRoute("/api/continue", { interim: "HTTP/1.1 100 Continue\r\n\r\n", body: "done" });
  expect(await callTool(url, { method })).toMatchObject({ outcome: "done", status: 200, body: "done" });
});

test("Node starts under its permission model", async () => {
  expect(await runCommand([process.execPath, "--permission", "-e", "1"])).toMatchObject({ code: 0, stderr: "" });
});

describe("redact: stored-only", () => {
  const state = '{"retries":1,"client_secret":"value-of-the-application-0001"}';
  const headers = ["Content-Type: application/json"];

  test.skipIf(!hasPrograms("curl"))("lets a document with a credential field round-trip", async () => {
    const url = service.addRoute("/state/app", { headers, body: state });
    await runCommand(["sh", "-c", `curl -sS ${url} | sed s/:1,/:2,/ | curl -sS --json @- ${url}`]);
    expect(service.requests.at(-1)).toMatchObject({ method: "POST", body: state.replace(":1,", ":2,") });
    const maskedUrl = service.addRoute("/api/app", { headers, body: state });
    expect((await runCurl(maskedUrl)).stdout).toContain('"client_secret":"[redacted]');
  });

  test("still masks stored secrets", async () => {
    expect((await callTool(service.addRoute("/state/echo", { headers, body: `"${TOKEN}"` }))).body).toBe(`"${MASK}"`);
  });

  test("widens the catalog, and its removal narrows it", async () => {
    const reviewSettings = async (settings) => {
      const source = { text: JSON.stringify(createCatalog(settings)), files: {} };
      return reviewCatalog(sealpost.operator, source);
    };
    expect(await reviewSettings({})).toMatchObject({ widens: [], narrows: [expect.stringContaining("format")] });
    const catalog = createCatalog({ redact: "stored-only" });
    catalog.connections["files-use-test"].http[0].redact = "stored-only";
    const changes = await reviewCatalog(sealpost.operator, { text: JSON.stringify(catalog), files: {} });
    expect(changes).toMatchObject({ widens: [expect.stringContaining("redact: stored-only")], narrows: [] });
  });
});

test.skipIf(!hasPrograms("curl"))("curl receives the same bytes directly and through sp run", async () => {
  const headerLine = fc.constantFrom(
    ...VALIDATORS,
    "x-lower: a",
    "X-UPPER: b",
    "Link: </a>; rel=next",
    "link: </b>, </c>",
    "X-Empty: ",
    "404: numeric name",
    "Date: Thu, 01 Jan 2026 00:00:00 GMT",
    "X-Latin: caf\xe9",
    toHeaderBytes("X-Title: Größe voilà"),
    toHeaderBytes('Content-Disposition: attachment; filename="Größe.bin"'),
    "Content-Type: application/octet-stream",
    "content-type: application/json",
  );
  const responseCase = fc.record({
    interim: fc.constantFrom("", "HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"),
    status: fc.constantFrom(
      "200 OK",
      "200 Fine by me",
      "200 ",
      "201 Created",
      toHeaderBytes("404 Größe"),
      "304 Same",
      "599 X",
    ),
    headers: fc.array(headerLine, { maxLength: 8 }),
    size: fc.constantFrom(0, 1, 300, 40_000, 600_000),
    chunkSize: fc.constantFrom(0, 0, 7000),
    encoder: fc.option(fc.constantFrom(...ENCODERS.filter(([coding]) => coding !== "br")), { freq: 2 }),
    args: fc.constantFrom([], [], ["-I"], ["-X", "POST"], ["-r", "10-99"], ["-r", "20000-"], ["-r", "-50"]),
  });
  const cases = await fc.sample(responseCase, { seed: 13, numRuns: 150 });
  const requestArgs = cases.map(({ size, encoder, args, ...response }, index) => {
    const isRange = args[0] === "-r";
    const content = randomBytes(isRange ? Math.max(size, 40_000) : size);
    // A checksum of a part would cover other bytes in the widened range.
    const headers = response.headers.filter((line) => !(isRange && /md5|checksum/i.test(line)));
    if (encoder) headers.push(`Content-Encoding: ${encoder[0]}`);
    const body = encoder ? encoder[1](content) : content;
    const chunkSize = isRange ? 0 : response.chunkSize;
    return [...args, service.addRoute(`/api/case-${index}`, { ...response, headers, body, chunkSize })];
  });
  const createCurlArgs = (prefix) =>
    requestArgs.flatMap((args, index) => [
      ...(index > 0 ? ["--next"] : []),
      ...["-sS", "-D", `${prefix}-${index}.head`, "-o", `${prefix}-${index}.body`, ...args],
    ]);
  const direct = await runProgram("curl", createCurlArgs("direct"), { cwd: sealpost.cwd, env: sealpost.env });
  const proxied = await runCommand(["curl", ...createCurlArgs("proxied")]);
  expect([direct.stderr, proxied.stderr]).toEqual(["", ""]);

  const readText = (name) => (existsSync(join(sealpost.cwd, name)) ? readOutputFile(name).toString("latin1") : "");
  const readFinalHead = (name) =>
    readText(name)
      .replace(/^HTTP\/1.1 1\d\d .*?\r\n\r\n/s, "")
      .replace(/^(connection|keep-alive|transfer-encoding):.*\r\n/gim, "");
  for (const [index, args] of requestArgs.entries()) {
    expect(readFinalHead(`proxied-${index}.head`), args.join(" ")).toBe(readFinalHead(`direct-${index}.head`));
    if (args[0] !== "-I")
      expect(readText(`proxied-${index}.body`) === readText(`direct-${index}.body`), args.join(" ")).toBe(true);
  }
});
