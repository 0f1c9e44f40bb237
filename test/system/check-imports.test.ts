import { mkdirSync, mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { readSourceFiles } from "../../scripts/check-imports/source-files.ts";
import { listViolations } from "../../scripts/check-imports/violations.ts";

const EMPTY_FILES = ["cli/a.ts", "vault/a.ts", "channels/toy/tool.ts", "channels/toy/executor.ts"];

/** Returns the violations of a source tree that has `EMPTY_FILES` and `sources`, which maps paths to text. */
function checkSources(sources) {
  using directory = mkdtempDisposableSync(join(tmpdir(), "sealpost-imports-"));
  for (const [path, text] of [...EMPTY_FILES.map((path) => [path, ""]), ...Object.entries(sources)]) {
    mkdirSync(dirname(join(directory.path, path)), { recursive: true });
    writeFileSync(join(directory.path, path), text);
  }
  return listViolations(readSourceFiles(directory.path));
}

test.each([
  'import "../cli/a.ts";',
  'import type { A } from "../cli/a.ts";',
  'export * from "../cli/a.ts";',
  'export { a } from "../cli/a.ts";',
  'await import("../cli/a.ts");',
  'type A = import("../cli/a.ts").A;',
])("rejects the upward import %s", (text) => {
  expect(checkSources({ "gate/a.ts": text })).toEqual(["gate/a.ts imports cli/a.ts: that is a higher layer"]);
});

test.each([
  ["a directory without a layer", { "other/a.ts": "" }, "other/a.ts is in no layer"],
  ["the vault in the console", { "console/a.ts": 'import "../vault/a.ts";' }, "open the vault"],
  ["an executor in a frontend", { "frontends/a.ts": 'import "../channels/toy/executor.ts";' }, "tool.ts"],
  ["a channel's file in the daemon", { "daemon/a.ts": 'import "../channels/toy/tool.ts";' }, "registry"],
  ["a channel's name in the gate", { "gate/a.ts": 'if (kind === "toy");' }, 'channel name "toy"'],
  [
    "a cycle of type imports",
    { "gate/a.ts": 'import type { B } from "./b.ts";', "gate/b.ts": 'import type { A } from "./a.ts";' },
    "gate/a.ts -> gate/b.ts -> gate/a.ts",
  ],
  [
    "a package that sp-host loads indirectly",
    { "host-agent/a.ts": 'import "../system/a.ts";', "system/a.ts": 'import "zod";' },
    "system/a.ts imports the package zod",
  ],
])("rejects %s", (_title, sources, expectedMessage) => {
  expect(checkSources(sources)).toEqual([expect.stringContaining(expectedMessage)]);
});

test("accepts downward imports, a channel's tool.ts in a frontend, and re2js in sp-host", () => {
  const sources = {
    "daemon/a.ts": 'import "../vault/a.ts"; // "toy"',
    "frontends/a.ts": 'import "../channels/toy/tool.ts";',
    "host-agent/a.ts": 'import "re2js"; import "node:fs";',
  };
  expect(checkSources(sources)).toEqual([]);
});
