import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { parse } from "yaml";
import { hasPrograms } from "../support/requirements.ts";
import { startSealpost } from "../support/sealpost.ts";
import { startSshd } from "../support/sshd.ts";
import { runInteractive } from "../support/terminal.ts";

const DOWN = "\x1b[B";

describe.skipIf(!hasPrograms("root", "sshd", "tmux"))("sp add ssh", () => {
  let one: Awaited<ReturnType<typeof startSshd>>;
  let two: typeof one;
  let sealpost: Awaited<ReturnType<typeof startSealpost>>;

  beforeAll(async () => {
    [one, two] = [await startSshd(), await startSshd()];
  });
  afterAll(() => Promise.all([one.close(), two.close()]));
  beforeEach(async () => {
    sealpost = await startSealpost();
    mkdirSync(join(sealpost.userHome, ".ssh"));
  });
  afterEach(() => sealpost.close());

  const writeSshFile = (name, ...lines) =>
    writeFileSync(join(sealpost.userHome, ".ssh", name), `${lines.join("\n")}\n`);
  const formatHostBlock = (alias, sshd) =>
    `Host ${alias}\n HostName ${sshd.host}\n Port ${sshd.port}\n User ${sshd.user}`;
  const formatKnownHost = (sshd, key = sshd.hostKey) => `[${sshd.host}]:${sshd.port} ${key}`;
  const getConnections = async () => parse((await sealpost.operator.call("catalog")).text)?.connections;

  const runWizard = (...exchanges) => runInteractive(sealpost, "add ssh", exchanges);

  const LISTED_INPUT = ["List it,", ""];
  const listDefaultInputs = (account = "") => [
    ["Which account", account],
    ["Name it", "billing-diagnose-prod"],
    ["What is it for", ""],
    ["Which commands", ""],
    ["other commands", ""],
  ];

  test("adds a host from the ssh config, with its key from a hashed known_hosts", async () => {
    writeSshFile("config", "Include conf");
    writeSshFile("conf", formatHostBlock("api-02", one));
    writeSshFile("known_hosts", formatKnownHost(one, one.hostKeys.ecdsa));
    execFileSync("ssh-keygen", ["-H", "-f", join(sealpost.userHome, ".ssh/known_hosts")], { stdio: "pipe" });
    const screen = await runWizard(["Which host", "api-02"], ...listDefaultInputs(), LISTED_INPUT);

    expect((await getConnections())["billing-diagnose-prod"].ssh).toMatchObject({
      user: one.user,
      hostKey: one.hostKeys.ecdsa,
    });
    await sealpost.grant("billing-diagnose-prod");
    const call = () => sealpost.sp(["ssh", "billing-diagnose-prod", "--", "df", "-h"]);
    expect(await call()).toMatchObject({ code: 69, stderr: expect.stringContaining("authorized_keys") });
    one.authorize(/^restrict ssh-.*/m.exec(screen)[0]);
    expect(await call()).toMatchObject({ code: 0, stdout: expect.stringContaining("Filesystem") });
    const pipeline = await sealpost.sp(["ssh", "billing-diagnose-prod", "--", "df -h | grep -c Filesystem"]);
    expect(pipeline).toMatchObject({ code: 0, stdout: "1\n" });
  });

  test("shows a new host's fingerprint, and offers a forced command", async () => {
    const fingerprint = execFileSync("ssh-keygen", ["-lf", "-"], { input: one.hostKey, encoding: "utf8" }).split(
      " ",
    )[1];
    const screen = await runWizard(
      ["Which host", `${one.user}@127.0.0.1:${one.port}`],
      ...listDefaultInputs().slice(0, 3),
      ["Which commands", DOWN],
      ["List them", `echo 'a, "b"' c,d`],
      ["other commands", ""],
      ["Are they the same", DOWN],
      LISTED_INPUT,
    );
    expect(screen).toContain(fingerprint);
    one.authorize(/^restrict,command=.*/m.exec(screen)[0]);
    const call = sealpost.sp(["ssh", "billing-diagnose-prod", "--", "echo", 'a, "b"', "c,d"]);
    expect(await sealpost.approved(call)).toMatchObject({ code: 0, stdout: 'a, "b" c,d\n' });
  });

  test("reuses the host key that the catalog pins for the address", async () => {
    const ssh = { host: one.host, port: one.port, user: one.user, key: "old", hostKey: one.hostKeys.ecdsa };
    await sealpost.setSecrets({ old: one.privateKey });
    await sealpost.apply({ connections: { "old-prod": { purpose: "The first", ssh } } });
    writeSshFile("config", formatHostBlock("api-02", one));
    await runWizard(["Which host", "api-02"], ...listDefaultInputs(), ["Which key", ""], LISTED_INPUT);
    expect((await getConnections())["billing-diagnose-prod"].ssh.hostKey).toBe(one.hostKeys.ecdsa);
  });

  test("adds nothing unless the fingerprint is confirmed", async () => {
    writeSshFile("config", formatHostBlock("api-02", one));
    const screen = await runWizard(["Which host", "api-02"], ...listDefaultInputs(), ["Are they the same", ""]);
    expect(screen).toContain("Nothing was added");
    expect(await getConnections()).toBeUndefined();
    expect(await sealpost.operator.call("listSecrets")).toEqual([]);
  });

  test("refuses a revoked host key", async () => {
    writeSshFile("config", formatHostBlock("api-02", one));
    writeSshFile("known_hosts", formatKnownHost(one), `@revoked * ${one.hostKey}`);
    expect(await runWizard(["Which host", "api-02"], ...listDefaultInputs(), ["Are they the same", DOWN])).toContain(
      "@revoked",
    );
    expect(await getConnections()).toBeUndefined();
  });

  test("fills a fleet from a pattern, behind a jump host, with a stored key", async () => {
    const members = [
      formatHostBlock("api-01", one),
      formatHostBlock("api-02", two),
      formatHostBlock("api-old", { ...two, port: 1 }),
    ];
    writeSshFile("config", ...members, formatHostBlock("gate", one), "Host api-*\n ProxyJump gate");
    writeSshFile("known_hosts", formatKnownHost(one));
    await sealpost.asOperator(["secret", "set", "mine"], { input: two.privateKey.replaceAll("\n", "\r\n") });
    const screen = await runWizard(
      ["Which host", "api-*, !api-old"],
      ...listDefaultInputs(),
      ["Which key", DOWN],
      ["api-02 is not in known_hosts", `${two.hostKey} root@api-02`],
      LISTED_INPUT,
    );

    expect(Object.keys(await getConnections())).toEqual(["billing-diagnose-prod", "billing-diagnose-prod-jump"]);
    expect(screen).toContain(`restrict ${two.publicLine}`);
    one.authorize(screen.match(/^restrict.*/gm).join("\n"));
    await sealpost.grant("billing-diagnose-prod");
    for (const member of ["api-01", "api-02"]) {
      expect(await sealpost.sp(["ssh", `billing-diagnose-prod/${member}`, "--", "df -h"])).toMatchObject({ code: 0 });
    }
  });

  test.each([
    ["Host a\n ProxyCommand nc %h %p", "a", "ProxyCommand"],
    ["Host a\n ProxyJump a", "a", "loop"],
    ["Host a", "web-*", "matches web-*"],
  ])("reports the validation error in %j", async (config, input, expectedError) => {
    writeSshFile("config", config);
    expect(await runWizard(["Which host", input], [expectedError, "\x03"])).toContain("Stopped");
  });
});
