import { globSync, readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { defineConfig } from "vitest/config";

/** Test code that matches this starts a process, or tests for a system program. */
const PROCESS_USAGE = /"node:child_process"|\bhasPrograms\(/;
const RELATIVE_IMPORT = /^(?:import .*|\} from )"(\.[^"]+\.ts)";$/gm;
const TEST_DIRECTORY = resolve(import.meta.dirname, "test");

/** Returns whether `path`, or a test helper that it imports directly or indirectly, matches `PROCESS_USAGE`. */
function usesProcesses(path: string, visited = new Set<string>()): boolean {
  if (!path.startsWith(TEST_DIRECTORY) || visited.has(path)) return false;
  visited.add(path);
  const source = readFileSync(path, "utf8");
  const imports = [...source.matchAll(RELATIVE_IMPORT)].map(([, specifier = ""]) => resolve(dirname(path), specifier));
  return PROCESS_USAGE.test(source) || imports.some((imported) => usesProcesses(imported, visited));
}

// `npm run test:unit`: every test file that starts no process, and so needs no build and no system program.
export default defineConfig({
  test: {
    include: globSync(`${TEST_DIRECTORY}/**/*.test.ts`).filter((path) => !usesProcesses(path)),
    testTimeout: 60_000,
    maxWorkers: "100%",
    pool: "threads",
  },
});
