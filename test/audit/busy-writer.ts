// A writer process that tests kill or limit. It prints each committed request id, and each error's code.
import { writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { AuditLog } from "../../src/audit/writer.ts";

const [dir, keys, run] = process.argv.slice(2);
const log = AuditLog.open(dir);
for (const alarm of log.unlock(JSON.parse(keys), undefined, 1, false)) writeSync(1, `alarm ${alarm}\n`);
for (let n = 1; ; n++) {
  const request = `${run}-${n}`;
  const subject = { session: "s", request, name: "repo" };
  log.append({ type: "request", ...subject });
  await log.commit({ type: "intent", ...subject, detail: "x".repeat(5000) }, n % 4 === 0).then(
    () => writeSync(1, `ok ${request}\n`),
    (error) => writeSync(1, `${error.code} ${request}\n`),
  );
  if (n % 20 === 0) log.checkpoint();
  await sleep(1);
}
