import { homedir } from "node:os";
import { join } from "node:path";

/**
 * Returns the path at which scripts/install-conda.sh puts `program` of `packageName`, a line of
 * scripts/conda-packages.txt. Pass it to `hasPrograms` to skip a test if it is not installed.
 */
export function getCondaProgram(packageName, program = packageName) {
  const cacheDirectory = process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache");
  return join(cacheDirectory, "sealpost-test-tools", packageName, "bin", program);
}
