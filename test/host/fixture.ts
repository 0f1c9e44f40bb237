import { spawnSync } from "node:child_process";
import { rmSync } from "node:fs";
import { afterAll } from "vitest";
import { hasPrograms } from "../support/requirements.ts";
import { scratchDirectory } from "./harness.ts";

export * from "./harness.ts";

export const canHost = hasPrograms("root", "git", "flock");
export const canMount = spawnSync("unshare", ["-m", "true"]).status === 0;

afterAll(() => rmSync(scratchDirectory, { recursive: true, force: true }));
