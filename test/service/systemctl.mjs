// A stub for systemd: it starts a unit's own ExecStart as its User, with its capabilities, umask and
// environment, and starts it again when it ends. It applies none of the unit's mounts or filters.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const [verb, name] = process.argv.slice(2).filter((argument) => !argument.startsWith("--"));
const pidFile = join(import.meta.dirname, `${name}.pid`);

async function supervise() {
  const unit = readFileSync(`/etc/systemd/system/${name}.service`, "utf8");
  const getSetting = (key) => unit.match(new RegExp(`^${key}=(.*)$`, "m"))?.[1];
  const [, , uid, gid, , HOME] = execFileSync("getent", ["passwd", getSetting("User")], { encoding: "utf8" }).split(
    ":",
  );
  const capability = getSetting("AmbientCapabilities")?.replace("CAP_", "+").toLowerCase() ?? "-all";
  const identityFlags = ["--reuid", uid, "--regid", gid, "--clear-groups", "--no-new-privs"];
  const setprivArgs = [
    ...identityFlags,
    "--inh-caps",
    capability,
    "--ambient-caps",
    capability,
    ...getSetting("ExecStart").split(" "),
  ];
  const env = {
    HOME,
    ...Object.fromEntries(
      getSetting("Environment")
        .split(" ")
        .map((entry) => entry.split("=")),
    ),
  };
  process.umask(getSetting("UMask"));
  let shouldRestart = getSetting("Restart") === "always";
  let child;
  process.on("SIGTERM", () => {
    shouldRestart = false;
    child.kill();
  });
  do {
    child = spawn("/usr/bin/setpriv", setprivArgs, { cwd: "/", env, stdio: "ignore" });
    await once(child, "exit");
    await sleep(50);
  } while (shouldRestart);
  rmSync(pidFile);
}

async function stop() {
  if (existsSync(pidFile)) process.kill(Number(readFileSync(pidFile, "utf8")));
  while (existsSync(pidFile)) await sleep(20);
}

if (existsSync(join(import.meta.dirname, `fail-${verb}`))) {
  console.error(`The test makes ${verb} fail.`);
  process.exit(1);
}
if (verb === "supervise") await supervise();
if (["stop", "disable", "restart"].includes(verb)) await stop();
if (verb === "restart") {
  const child = spawn(process.execPath, [import.meta.filename, "supervise", name], { detached: true, stdio: "ignore" });
  writeFileSync(pidFile, String(child.pid));
  child.unref();
}
