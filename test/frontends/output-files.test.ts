import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { SavedFile } from "../../src/cli/agent/saved-file.ts";
import { ResultCollector } from "../../src/frontends/mcp/result-collector.ts";
import { createGetArguments, createPostArguments, useShop } from "../support/shop.ts";

const shop = useShop({
  "/ok/500": (_request, response) => response.writeHead(500).end("database is down"),
  "/ok/404": (_request, response) => response.writeHead(404).end("no such report"),
  "/ok/304": (_request, response) => response.writeHead(304).end(),
  "/ok/large-error": (_request, response) => response.writeHead(500).end("e".repeat(300_000)),
  "/ok/latin1": (_request, response) => response.end(Buffer.from("caf\xe9 ouvert\n", "latin1")),
});

test.each([
  [500, 22, "database is down"],
  [404, 22, "no such report"],
  [304, 0, ""],
])("sp http -o retains the existing file and prints the body on HTTP %i", async (status, code, stdout) => {
  await shop.grant("shop-read-test");
  writeFileSync(join(shop.cwd, "report"), "good");
  const result = await shop.sp(["http", "shop-read-test", "GET", `/ok/${status}`, "-o", "report"]);
  expect(result).toMatchObject({ code, stdout, stderr: expect.stringContaining("report was not written") });
  expect(readdirSync(shop.cwd)).toEqual(["report"]);
  expect(readFileSync(join(shop.cwd, "report"), "utf8")).toBe("good");
});

test.each([
  { outcome: "done", exit_code: 1 },
  { outcome: "failed", code: "timeout" },
])("-o retains the existing file and prints a command's output after %o", (result) => {
  const path = join(shop.cwd, "dump");
  writeFileSync(path, "good");
  const file = new SavedFile(path);
  file.write(Buffer.from("partial dump"));
  const printed = [];
  expect(file.close(result, (chunk) => printed.push(chunk))).toMatchObject(result);
  expect([Buffer.concat(printed).toString(), readFileSync(path, "utf8")]).toEqual(["partial dump", "good"]);
});

test("save_to creates no file for an HTTP error, and the result shows up to 24,000 bytes of its body", async () => {
  await shop.grant("shop-read-test");
  const mcp = await shop.mcp();
  const options = { save_to: "report" };
  expect(await mcp.call("http_request", createGetArguments("/ok/500", options))).toMatchObject({
    status: 500,
    body: "database is down",
  });
  expect(await mcp.call("http_request", createGetArguments("/ok/large-error", options))).toMatchObject({
    truncated: true,
    body: "e".repeat(24_000),
  });
  expect(existsSync(join(shop.cwd, "report"))).toBe(false);
});

test("file fields are refused when the working directory is or contains the home directory", async () => {
  await shop.grant("shop-read-test");
  const agentsDirectory = join(shop.userHome, "Library/LaunchAgents");
  mkdirSync(agentsDirectory, { recursive: true });
  writeFileSync(join(shop.userHome, "notes"), "private");
  const linkedHome = join(shop.cwd, "linked-home");
  symlinkSync(shop.userHome, linkedHome);
  const launches = [{ cwd: shop.userHome }, { cwd: shop.dir }, { cwd: shop.userHome, env: { HOME: linkedHome } }];
  for (const options of launches) {
    const mcp = await shop.mcp([], options);
    for (const fields of [{ save_to: join(agentsDirectory, "x") }, { body_file: join(shop.userHome, "notes") }]) {
      expect(await mcp.call("http_request", { ...createPostArguments(undefined, "/ok/1"), ...fields })).toMatchObject({
        code: "invalid_request",
        message: expect.stringContaining("is or contains the home directory"),
      });
    }
  }
  expect([shop.listSentRequests(), readdirSync(agentsDirectory)]).toEqual([[], []]);
});

test("output with a Latin-1 byte is text, and the result reports the replacement", async () => {
  await shop.grant("shop-read-test");
  expect(await (await shop.mcp()).call("http_request", createGetArguments("/ok/latin1"))).toMatchObject({
    body: "caf\uFFFD ouvert\n",
    message: expect.stringContaining("U+FFFD"),
  });
});

function formatOutput(bytes) {
  let text;
  const collector = new ResultCollector({}, (_result, { content }) => {
    text = content[0].text;
  });
  collector.write("out", bytes);
  collector.end({ outcome: "done", exit_code: 0 });
  const [header, ...lines] = text.split("\n");
  return { ...JSON.parse(header), body: lines.join("\n") };
}

test("only the invalid byte of a command's output is replaced", async () => {
  const text = fc.string({ unit: "grapheme" });
  const property = fc.property(text, fc.integer({ min: 0xa0, max: 0xff }), text, (prefix, byte, suffix) => {
    const bytes = Buffer.concat([Buffer.from(prefix), Buffer.of(byte), Buffer.from(suffix)]);
    expect(formatOutput(bytes).body).toBe(`${prefix}\uFFFD${suffix}`);
  });
  await fc.assert(property, { seed: 1 });
});

test("binary output is not shown, with or without NUL bytes", () => {
  const compressed = gzipSync("a line of text\n".repeat(100));
  for (const bytes of [compressed, Buffer.from(compressed.filter((byte) => byte !== 0))]) {
    expect(formatOutput(bytes)).toMatchObject({ body: "", message: expect.stringContaining("binary") });
  }
});
