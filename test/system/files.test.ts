import { readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { replaceFile } from "../../src/system/files.ts";
import { createTempDirectory } from "../audit/fixture.ts";

test("removes a symlink at the temporary path without writing through it", () => {
  const dir = createTempDirectory();
  writeFileSync(join(dir, "other"), "kept");
  symlinkSync("other", join(dir, "file.new"));
  replaceFile(join(dir, "file"), "new");
  expect(readdirSync(dir).map((name) => `${name}: ${readFileSync(join(dir, name))}`)).toEqual([
    "file: new",
    "other: kept",
  ]);
  expect(statSync(join(dir, "file")).mode & 0o777).toBe(0o600);
});

test("a failed replacement leaves the old file and no temporary file", () => {
  const dir = createTempDirectory();
  writeFileSync(join(dir, "file"), "old");
  expect(() => replaceFile(join(dir, "file"), "new", { modified: "no date" })).toThrow();
  expect(readdirSync(dir)).toEqual(["file"]);
  expect(readFileSync(join(dir, "file"), "utf8")).toBe("old");
});
