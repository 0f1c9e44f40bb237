import { execFileSync } from "node:child_process";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { planCall } from "../../src/catalog/plan.ts";
import { quoteArgv, splitCommandLine } from "../../src/system/shell-quoting.ts";
import { catchRefusal, createCatalog, createSshConnection, getApprovalOrCode } from "./fixtures.ts";

const catalog = createCatalog({
  connections: {
    argv: createSshConnection({
      allow: ["uptime", "systemctl status *", "grep **", "ls '*'"],
      ask: ["systemctl status vault"],
    }),
    shell: createSshConnection({ allow: ["**"], ask: ["systemctl restart *"] }),
    asking: createSshConnection({ allow: ["uptime"], ask: ["**"] }),
    closed: createSshConnection(),
    fleet: createSshConnection({
      host: undefined,
      allow: ["uptime"],
      hosts: { "api-01": {}, "api-02": { host: "::1", port: 2222 } },
    }),
  },
});
const planCommand = (connection, command, timeoutS) =>
  planCall(catalog, { kind: "ssh", connection, command, timeoutS });

test.each([
  ["argv", " uptime\n", "session"],
  ["argv", "systemctl status 'a; b'", "session"],
  ["argv", "grep sudo /var/log/auth.log", "session"],
  ["argv", "systemctl status va'ul't", "ask"],
  ["argv", "uptime\nid", "out_of_scope"],
  ["argv", "uptime; id", "out_of_scope"],
  ["argv", "grep a | sh", "out_of_scope"],
  ["argv", "grep a >f", "out_of_scope"],
  ["argv", "grep 'a", "out_of_scope"],
  ["argv", "systemctl status $(id)", "out_of_scope"],
  ["argv", "systemctl status `id`", "out_of_scope"],
  ["argv", "systemctl status -H x", "out_of_scope"],
  ["argv", "systemctl status '-Hx'", "out_of_scope"],
  ["argv", "ls a", "out_of_scope"],
  ["argv", "sudo uptime", "use_elevation"],
  ["argv", " ", "invalid_request"],
  ["argv", "grep \0", "invalid_request"],
  ["shell", "ps ax | grep sudo", "session"],
  ["shell", "systemctl restart x", "ask"],
  ["shell", "true; /bin/systemctl restart x", "ask"],
  ["shell", "true && A=1 /usr/bin/s'u'do id", "use_elevation"],
  ["shell", "env doas id", "use_elevation"],
  ["shell", "sh -c 'id; su -'", "use_elevation"],
  ["shell", 'echo "$(pkexec id)"', "use_elevation"],
  ["asking", "uptime", "session"],
  ["asking", "uptime; id", "ask"],
  ["closed", "uptime", "out_of_scope"],
])("on %s, %j is %s", (connection, command, expected) => {
  expect(getApprovalOrCode(() => planCommand(connection, command))).toBe(expected);
});

test("a matched command is quoted again, and the fallback's is sent as written", () => {
  expect(planCommand("argv", 'grep  "$HOME" *.log ~ \\\n a\\ b').action.command).toBe("grep '$HOME' '*.log' '~' 'a b'");
  expect(planCommand("shell", "ls  *.log | wc")).toMatchObject({ rule: "**", action: { command: "ls  *.log | wc" } });
});

test("commands and timeouts are bounded", () => {
  expect(planCommand("argv", "uptime").action.timeoutS).toBe(60);
  for (const timeout of [0, -1, 3601, Number.NaN]) {
    expect(getApprovalOrCode(() => planCommand("argv", "uptime", timeout))).toBe("invalid_request");
  }
  for (const word of ["a".repeat(70_000), "€".repeat(50_000)]) {
    expect(getApprovalOrCode(() => planCommand("shell", word))).toBe("too_large");
  }
});

test("a fleet is addressed by member", () => {
  expect(planCommand("fleet/api-01", "uptime")).toMatchObject({ name: "fleet/api-01", target: "deploy@api-01:22" });
  expect(planCommand("fleet/api-02", "uptime").target).toBe("deploy@[::1]:2222");
  expect(catchRefusal(() => planCommand("fleet", "uptime")).hint).toContain("fleet/api-01, fleet/api-02");
});

test("a real shell and splitCommandLine both recover the quoted argv", async () => {
  const word = fc.string({ unit: fc.constantFrom(..."a '\"\\$`\n\t*?~#=;&|<>(){}[]!é-") });
  const argv = await fc.sample(word, { seed: 2, numRuns: 1000 });
  const line = quoteArgv(["printf", "%s\\0", ...argv]);
  expect(execFileSync("sh", ["-c", line], { encoding: "utf8" }).split("\0").slice(0, -1)).toEqual(argv);
  expect(splitCommandLine(line).commands.map((command) => command.slice(2).map(({ text }) => text))).toEqual([argv]);
});
