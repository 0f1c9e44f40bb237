import { existsSync, writeFileSync } from "node:fs";
import { syncPath } from "../system/files.ts";
import type { Home } from "../system/home.ts";

/** Durably records in `home` that the operator locked the vault. The file is empty, so it needs no free disk block. */
export function createLockMarker(home: Home): void {
  if (!existsSync(home.lockMarker)) writeFileSync(home.lockMarker, "", { flag: "wx", mode: 0o600 });
  syncPath(home.dir);
}
