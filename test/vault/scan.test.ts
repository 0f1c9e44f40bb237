import { execFileSync } from "node:child_process";
import { chmodSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import * as fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { getLineNumbers, toRawPath } from "../../src/cli/scan/files.ts";
import { hasPrograms } from "../support/requirements.ts";
import { runProgram, SP, startSealpost } from "../support/sealpost.ts";
import { generateToken } from "./fixture.ts";

const [token, slashed] = [generateToken(), "wJalrXUtnFEMI/K7MDENG/bPxRfiCY5f1d0c"];
let sealpost: Awaited<ReturnType<typeof startSealpost>>;

beforeAll(async () => {
  sealpost = await startSealpost({ secrets: { token, slashed, pin: "1234" } });
});
afterAll(() => sealpost.close());

function writeFixtureFiles(directory, files) {
  const root = join(sealpost.dir, directory);
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), content);
  }
  return root;
}

async function scanPaths(paths, options) {
  const { code, stdout, stderr } = await sealpost.asOperator(["scan", "--json", ...paths], options);
  for (const part of [token, ...slashed.split("/")]) expect(stdout + stderr).not.toContain(part);
  const report = JSON.parse(stdout || "{}");
  const locations = report.copies
    ?.map(({ place: location, lines }) => `${location.replace(`${sealpost.dir}/`, "")}:${lines}`)
    .sort();
  return { code, stderr, places: locations, ...report };
}

test("a multithreaded scan finds every copy, and counts each file once", async () => {
  const filler = "nothing to see\n".repeat(20_000);
  const files = Array.from({ length: 400 }, (_, n) => [`${1000 + n}`, n % 50 === 49 ? filler + token : filler]);
  const { places, bytes } = await scanPaths([writeFixtureFiles("long", Object.fromEntries(files))]);
  expect(places).toEqual(files.filter(([, text]) => text !== filler).map(([name]) => `long/${name}:20001`));
  expect(bytes).toBe(400 * filler.length + 8 * token.length);
});

test("finds a value in any encoding, and reports its line", async () => {
  const root = writeFixtureFiles("forms", {
    ".env": `\ufeffA=1\r\n\r\nTOKEN="${token}"\r\nAGAIN=${token}`,
    "windows.txt": Buffer.from(`\ufefffirst\r\n${token}`, "utf16le"),
    "secret.yaml": `data:\n  key: ${btoa(`user:${token}`)}\n`,
    "url.log": `GET /?key=${encodeURIComponent(slashed)}`,
    "core.bin": Buffer.concat([Buffer.alloc(256 * 1024 - 10), Buffer.from(token), Buffer.alloc(300_000, 0xff)]),
    "node_modules/.git/deep/many": `${token}\n`.repeat(5000),
    "near-miss": token.slice(0, -1),
    empty: "",
  });
  const found = await scanPaths([root]);
  expect(found).toMatchObject({ code: 1, files: 8, too_short: ["pin"], unreadable: [] });
  expect(found.places).toEqual([
    "forms/.env:3,4",
    "forms/core.bin:1",
    "forms/node_modules/.git/deep/many:1,2,3,4,5,6,7,8,9,10",
    "forms/secret.yaml:2",
    "forms/url.log:1",
    "forms/windows.txt:2",
  ]);
  expect(found.copies.find(({ place: location }) => location.endsWith("many")).count).toBe(5000);
});

test("scans the working directory, shell histories, client configurations and the environment", async () => {
  const HOME = writeFixtureFiles("person", {
    ".bash_history": `ls\ncurl -H "Authorization: Bearer ${token}"\n`,
    ".cursor/mcp.json": JSON.stringify({ mcpServers: { a: { env: { KEY: token } } } }),
    "Documents/notes": token,
  });
  const cwd = writeFixtureFiles("project", { ".mcp.json": token });
  expect((await scanPaths([], { cwd, env: { HOME, MY_KEY: `Bearer ${token}` } })).places).toEqual([
    "MY_KEY:",
    "person/.bash_history:2",
    "person/.cursor/mcp.json:1",
    "project/.mcp.json:1",
  ]);
});

test("masks values and escapes control characters in file names", async () => {
  const root = writeFixtureFiles("names", {
    [`key-${token}.txt`]: token,
    [`${slashed}/file`]: token,
    "a\nb\x1b[2J": token,
  });
  writeFileSync(Buffer.concat([Buffer.from(`${root}/latin`), Buffer.from([0xe9])]), token);
  symlinkSync(`to-${token}`, join(root, "dangling"));
  expect((await scanPaths([root])).places).toEqual([
    "names/[secret]/[secret]/[secret]/file:1",
    "names/[secret]:",
    "names/[secret]:1",
    "names/a\nb\x1b[2J:1",
    "names/latin\ufffd:1",
  ]);
  expect((await sealpost.asOperator(["scan", root])).stdout).toContain("a<U+000A>b<U+001B>[2J:1  token");
  expect(await scanPaths([join(root, "no", token)])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("ENOENT"),
  });
});

test("reads each file once, and skips FIFOs and symbolic links to directories", async () => {
  const outside = writeFixtureFiles("outside", { linked: token, unlinked: token });
  const root = writeFixtureFiles("links", { "sub/real": token });
  execFileSync("mkfifo", [join(root, "pipe")]);
  const links = { loop: root, self: "self", out: outside, twice: "sub/real", piped: "pipe", env: `${outside}/linked` };
  for (const [name, target] of Object.entries(links)) symlinkSync(target, join(root, name));
  expect(await scanPaths([root, join(root, "sub"), join(root, "loop")])).toMatchObject({
    places: ["links/sub/real:1", "outside/linked:1"],
    unreadable: [],
  });
  expect(await scanPaths([join(root, "pipe")])).toMatchObject({
    code: 2,
    unreadable: [{ cause: "not a file or a directory" }],
  });
});

test.runIf(hasPrograms("root", "setpriv"))(
  "reports unreadable files, and does not report the scan as clean",
  async () => {
    const root = writeFixtureFiles("closed", { "folder/a": token, file: token, open: "nothing" });
    for (const name of ["folder", "file"]) chmodSync(join(root, name), 0);
    const asPlainUser = ["--bounding-set=-dac_override,-dac_read_search", process.execPath, SP];
    const args = [...asPlainUser, "scan", root, "--passphrase-file", sealpost.passphraseFile];
    const { code, stdout } = await runProgram("setpriv", args, { env: sealpost.env, cwd: sealpost.cwd });
    expect([code, stdout.match(/Not read: .*\(EACCES\)/g)?.length]).toEqual([2, 2]);
  },
);

test("a line number is one more than the line feeds before the offset", async () => {
  const lengths = fc.array(fc.oneof(fc.nat(3), fc.integer({ min: 262_140, max: 262_146 })), { minLength: 1 });
  const property = fc.property(lengths, fc.array(fc.nat()), (sizes, picks) => {
    const text = `${sizes.map((size) => "x".repeat(size)).join("\n")}.`;
    const edges = [...text.matchAll(/\n/g)].flatMap(({ index }) => [index, index + 1]);
    const offsets = [...edges, ...picks.map((pick) => pick % text.length)].sort((a, b) => a - b);
    const path = toRawPath(join(writeFixtureFiles("lines", { text }), "text"));
    expect(getLineNumbers(path, offsets)).toEqual(offsets.map((offset) => text.slice(0, offset).split("\n").length));
  });
  await fc.assert(property, { seed: 7, numRuns: 30 });
});

test("a clean scan exits 0, needs no daemon, and finds nothing in Sealpost's own files", async () => {
  await sealpost.sp(["stop"]);
  expect(await scanPaths([sealpost.home.dir])).toMatchObject({ code: 0, copies: [] });
});
