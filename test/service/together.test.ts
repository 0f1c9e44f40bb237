import { once } from "node:events";
import { existsSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { getHomePaths } from "../../src/system/home.ts";
import { canSwitchUsers, createMachine } from "./fixture.ts";

test.runIf(canSwitchUsers)("an install that overlaps another loses no vault", async () => {
  const machine = await createMachine();
  onTestFinished(() => machine.close());
  const first = machine.runServiceCommand("install");
  // By its first message it has seen that there is no service, and it has yet to copy Node.
  await once(first.child.stderr, "data");
  first.child.kill("SIGSTOP");
  const second = await machine.runServiceCommand("install");
  first.child.kill("SIGCONT");
  const { stderr } = await first;

  const vaults = [machine.home, getHomePaths(machine.servicePaths.home)].map(({ vault }) => existsSync(vault));
  expect(vaults, stderr).toEqual([false, true]);
  expect(second.stderr).toContain("sp: busy");
  await machine.runOrFail(["unlock"]);
});
