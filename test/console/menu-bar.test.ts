import { mkdirSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { formatSwiftbarMenu, formatWaybarModule } from "../../src/cli/menu-bar.ts";
import { resolveHome } from "../../src/system/home.ts";
import { runProgram, startSealpost } from "../support/sealpost.ts";

test("both menu bar formats reflect the state, and SwiftBar's items revoke and lock", async () => {
  const sealpost = await startSealpost();
  onTestFinished(sealpost.close);
  const renderMenuBar = async (format) => (await sealpost.sp(["status", "--format", format])).stdout;
  const selectMenuItem = async (label) => {
    const line = (await renderMenuBar("swiftbar")).split("\n").find((item) => item.startsWith(`${label} |`));
    const [program, ...args] = [...line.matchAll(/(?:bash|param\d)="([^"]*)"/g)].map((match) => match[1]);
    return (await runProgram(program, args, { env: { HOME: sealpost.userHome } })).stdout;
  };
  const cwd = join(sealpost.cwd, "a | b & <c>");
  mkdirSync(cwd);
  const frontend = await sealpost.mcp([], { ownAgent: true, cwd, env: { SEALPOST_WAIT_S: "0.05" } });
  await frontend.call("ssh_exec", { connection: "private-name", command: "uptime" });

  const menu = await renderMenuBar("swiftbar");
  expect(menu).toMatch(/^1 waiting \|.*a <U\+007C> b & <c> \|.*Open the console \|/s);
  expect(menu).not.toMatch(/private-name|approve/i);
  const tooltip = expect.stringContaining("a | b &#38; &#60;c&#62;");
  expect(JSON.parse(await renderMenuBar("waybar"))).toEqual({
    text: "sp: 1 waiting",
    alt: "waiting",
    class: "waiting",
    tooltip,
  });
  expect(await selectMenuItem("--Revoke")).toMatch(/^Revoked s/);
  expect(await selectMenuItem("Lock")).toBe("Locked.\n");
  expect(await renderMenuBar("swiftbar")).toMatch(/^locked \|.*Unlock… \|/s);
  await sealpost.sp(["stop"]);
  expect(JSON.parse(await renderMenuBar("waybar"))).toMatchObject({ class: "stopped" });
});

test("no text in a status adds a line, a parameter, an argument or markup", async () => {
  const fragments = fc.constantFrom(
    "|",
    "\n",
    "\r",
    "\u2028",
    '"',
    "'",
    " bash=x",
    "<b>",
    "&",
    "\\",
    "$(x)",
    "s1",
    "--",
  );
  const text = fc.array(fragments).map((parts) => parts.join(""));
  const home = resolveHome("/home/operator/my state");
  const createStatus = (...sessions) => ({ locked: false, cards: 0, audit: "available", sessions });
  const listCommands = (status) => formatSwiftbarMenu(status, home).replace(/^[^|\n]*/gm, "");
  const plain = { id: "s1a", pid: 1, directory: "/work" };
  const property = fc.property(text, text, (directory, id) => {
    const status = createStatus({ ...plain, directory }, { ...plain, id: `s2 ${id}` });
    expect(listCommands(status)).toBe(listCommands(createStatus(plain)));
    expect(JSON.parse(formatWaybarModule(status)).tooltip).not.toMatch(/[<>]|&(?!#\d+;)/);
  });
  await fc.assert(property, { seed: 6, numRuns: 200 });
  expect(() => formatSwiftbarMenu(undefined, resolveHome('/home/a"b'))).toThrow("cannot safely run");
});
