import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { runProgram, SP } from "../support/sealpost.ts";

test.each(["sp.cjs", "sp-host.cjs"])("%s exits on Node 24 with the required version", async (program) => {
  const preload = 'data:text/javascript,Object.defineProperty(process.versions, "node", { value: "24.16.0" })';
  const result = await runProgram(process.execPath, ["--import", preload, join(dirname(SP), program), "--version"]);
  expect(result).toMatchObject({ code: 1, stdout: "" });
  expect(result.stderr).toMatch(/requires Node 26 or later, but .* is Node 24\.16\.0/);
});
