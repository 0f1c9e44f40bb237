import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { listUnsafeEntries } from "../../src/frontends/sandbox/repositories.ts";

/** Returns whether the file `name` with `text` is unsafe, in a git directory whose subdirectory `target` is trusted. */
function isUnsafe(name, text, target) {
  const gitDirectory = realpathSync(mkdtempSync(join(tmpdir(), "sp-git-")));
  onTestFinished(() => rmSync(gitDirectory, { recursive: true }));
  for (const entry of ["objects", "refs"]) mkdirSync(join(gitDirectory, target, entry), { recursive: true });
  writeFileSync(join(gitDirectory, name), Buffer.from(text, "latin1"));
  const isTrusted = (path) => path === join(gitDirectory, target);
  return listUnsafeEntries(gitDirectory, { isRepository: isTrusted, isWritable: isTrusted, isFinal: true }).length > 0;
}

const toBytes = (text) => Buffer.from(text).toString("latin1");

test.each([
  ["a carriage return", "tree\r/other", "tree"],
  ["a line separator", toBytes("tree\u2028/other"), "tree"],
  ["a trailing no-break space", toBytes("tree\u00a0"), "tree"],
  ["a tab", "a\tb", "a\tb"],
  ["invalid UTF-8", "tree\xff", "tree\uFFFD"],
])("a core.worktree with %s is not mistaken for a writable directory", (_name, value, target) => {
  expect(isUnsafe("config", `[core]\n\tworktree = ${value}\n`, target)).toBe(true);
});

test.each([
  ["a trailing carriage return", "main\r\n", "main\r"],
  ["two line feeds", "main\n\n", "main\n"],
  ["invalid UTF-8", "main\xff\n", "main\uFFFD"],
])("a commondir with %s is not mistaken for a checked repository", (_name, text, target) => {
  expect(isUnsafe("commondir", text, target)).toBe(true);
});

test("a path with inner spaces and non-ASCII letters is accepted", () => {
  expect(isUnsafe("config", toBytes("[core]\n\tworktree = my café\n"), "my café")).toBe(false);
  expect(isUnsafe("commondir", toBytes("my café\n"), "my café")).toBe(false);
});
