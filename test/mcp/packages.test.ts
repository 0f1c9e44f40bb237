import { execFileSync } from "node:child_process";
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterEach, beforeEach, expect, onTestFinished, test } from "vitest";
import { copyCommandFiles } from "../../src/cli/server-package/copy.ts";
import { startSealpost } from "../support/sealpost.ts";
import { startRegistry, writeScriptServer } from "./local-servers.ts";

let directory: string;

beforeEach(() => {
  directory = realpathSync(mkdtempSync(join(tmpdir(), "sp-")));
});
afterEach(() => rmSync(directory, { recursive: true }));

function writeFile(name, text = "") {
  mkdirSync(dirname(join(directory, name)), { recursive: true });
  writeFileSync(join(directory, name), text);
  return join(directory, name);
}

const copyCommand = (command) => copyCommandFiles(command, join(directory, "copy"), join(directory, "state"));
const listTargets = ({ mounts }) => mounts.map(({ target }) => target);

test("a package is copied without the MCP client configurations and credential files in it", () => {
  const script = writeScriptServer(join(directory, "project"));
  for (const name of [".mcp.json", ".cursor/mcp.json", ".env.local", ".aws/credentials"]) writeFile(`project/${name}`);
  copyCommand(["node", script]);
  expect(readdirSync(join(directory, "copy/0")).sort()).toEqual(["package.json", "server.js"]);
});

test("a data file in the command is copied without the project around it", () => {
  const script = writeScriptServer(join(directory, "server"));
  writeFile("project/package.json");
  const dataFile = writeFile("project/openapi.json");
  expect(listTargets(copyCommand(["node", script, "--spec", dataFile]))).toEqual([dirname(script), dataFile]);
});

test("another Node is copied without its version manager", () => {
  writeFile("nvm/package.json");
  const program = writeFile("nvm/versions/bin/node");
  expect(listTargets(copyCommand([program]))).toEqual([program]);
});

test("Python is started through the link in its virtual environment, which is copied", () => {
  writeFile("venv/pyvenv.cfg");
  const program = join(dirname(writeFile("venv/bin/activate")), "python");
  symlinkSync("/bin/sh", program);
  const manifest = copyCommand([program, "-m", "server"]);
  expect([manifest.argv[0], listTargets(manifest)]).toEqual([program, [join(directory, "venv")]]);
});

test("an npx package that depends on a git repository is refused", async () => {
  const markerPath = join(directory, "script-ran");
  const manifest = { name: "dependency", version: "1.0.0", scripts: { prepare: `touch ${markerPath}` } };
  const cwd = dirname(writeFile("repository/package.json", JSON.stringify(manifest)));
  const script = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm Add";
  execFileSync("sh", ["-c", script], { cwd, env: { PATH: process.env.PATH, HOME: directory } });
  const registry = await startRegistry(join(directory, "registry"), {
    dependencies: { dependency: `git+file://${cwd}` },
  });
  const mcp = { command: ["npx", "-y", "script-server"], allow: ["run"] };
  const sealpost = await startSealpost({ catalog: { connections: { packaged: { purpose: "Test", mcp } } } });
  onTestFinished(() => Promise.all([sealpost.close(), registry.close()]));
  const { stderr } = await sealpost.asOperator(["pin"], { env: { npm_config_registry: registry.url } });
  expect(existsSync(markerPath)).toBe(false);
  expect(stderr).toContain("depends on a git repository");
});
