import { cpus, release, totalmem } from "node:os";
import { missedTargets, printHeading } from "./harness.ts";

/** Each suite is a module in this directory that exports `run`. */
const SUITES = [
  "mcp",
  "proxy",
  "websocket",
  "kubectl",
  "git",
  "cli",
  "ssh",
  "fleet",
  "sql",
  "postgres",
  "upstream-mcp",
  "host",
  "audit",
  "scan",
  "console",
];

// Each server that a suite starts is ended on exit.
process.setMaxListeners(0);

const selectedSuites = process.argv.slice(2);
const unknownSuites = selectedSuites.filter((name) => !SUITES.includes(name));
if (unknownSuites.length > 0) throw new Error(`No suite is called ${unknownSuites}. There are: ${SUITES.join(", ")}.`);

const machine = `${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Linux ${release()}`;
console.log(`Node ${process.versions.node}, ${machine}\n`);
printHeading();
for (const suite of selectedSuites.length > 0 ? selectedSuites : SUITES) await (await import(`./${suite}.ts`)).run();
console.log(missedTargets.length > 0 ? `\nMissed: ${missedTargets.join("; ")}` : "\nEvery target is met.");
