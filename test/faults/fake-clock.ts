import { execFileSync } from "node:child_process";
import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { respawnDaemon } from "./environment.ts";

/** Restarts the daemon under libfaketime. Returns a function that sets its clock, such as to `+1h` or `+0 x100`. */
export async function respawnWithFakeClock(sealpost, { fakeMonotonic }) {
  const file = join(sealpost.dir, "clock");
  const setClock = (time) => {
    writeFileSync(`${file}.next`, `${time}\n`);
    renameSync(`${file}.next`, file);
  };
  setClock("+0");
  const LD_PRELOAD = execFileSync("faketime", ["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).toString().trim();
  const clock = {
    FAKETIME_TIMESTAMP_FILE: file,
    FAKETIME_NO_CACHE: "1",
    DONT_FAKE_MONOTONIC: fakeMonotonic ? "0" : "1",
  };
  await respawnDaemon(sealpost, { env: { LD_PRELOAD, ...clock } });
  return setClock;
}
