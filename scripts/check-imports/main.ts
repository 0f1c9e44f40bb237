// Checks the imports of src/ against rules.ts. `npm run lint` runs this.
import { join } from "node:path";
import { readSourceFiles } from "./source-files.ts";
import { listViolations } from "./violations.ts";

const violations = listViolations(readSourceFiles(join(import.meta.dirname, "../../src")));
for (const violation of violations) console.error(violation);
if (violations.length > 0) {
  console.error(`Import violations: ${violations.length}. The rules are in scripts/check-imports/rules.ts.`);
  process.exitCode = 1;
}
