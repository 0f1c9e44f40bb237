import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir, userInfo } from "node:os";
import { dirname, join } from "node:path";
import * as fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { SshConfig, splitDestination } from "../../src/cli/add/ssh/config.ts";
import { matchesWildcard } from "../../src/cli/add/ssh/files.ts";
import { KnownHosts } from "../../src/cli/add/ssh/known-hosts.ts";
import { findPublicData, hasPrograms } from "../support/requirements.ts";
import { generateKeyPair } from "../support/sshd.ts";

function createHome(files) {
  const home = mkdtempSync(join(tmpdir(), "sp-ssh-home-"));
  onTestFinished(() => rmSync(home, { recursive: true }));
  for (const [name, text] of Object.entries(files)) {
    const file = join(home, ".ssh", name);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, text.replaceAll("$HOME", home), { mode: 0o600 });
  }
  return home;
}

const loadConfig = (home) => new SshConfig(home, userInfo().username);

/** `ssh -G` prints its settings, and connects to nothing. */
function expectSameAsSsh(home, alias) {
  const printed = execFileSync("ssh", ["-G", "-T", "-F", join(home, ".ssh/config"), alias], { encoding: "utf8" });
  const getSetting = (name) => new RegExp(`^${name} (.*)`, "m").exec(printed)?.[1];
  const { host, port, user, jumps } = loadConfig(home).resolve(alias);
  expect([host, `${port}`, user, jumps[0]]).toEqual(["hostname", "port", "user", "proxyjump"].map(getSetting));
}

describe.skipIf(!hasPrograms("ssh"))("the ssh config is read as ssh reads it", () => {
  test("for generated files", async () => {
    const pattern = fc.constantFrom("*", "api-*", "api-0?", "api-01", "!api-02", "db", "*.internal", "!*.internal");
    const patterns = fc.array(pattern, { minLength: 1, maxLength: 3 });
    const line = fc.oneof(
      patterns.map((list) => `Host ${list.join(" ")}`),
      fc
        .tuple(fc.constantFrom("host", "!host", "originalhost", "user deploy host", "final host"), patterns)
        .map(([criterion, list]) => `Match ${criterion} ${list.join(",")}`),
      fc.constantFrom(
        "HostName %h.internal",
        "hostname=Other.internal",
        "User deploy",
        'USER "ops" # why',
        "Match all",
      ),
      fc.constantFrom("Port 2200", "\tPort = 2201", "ProxyJump gate", "ProxyCommand nc %h %p", "# Host db", ""),
    );
    const include = fc.constant("Include $HOME/.ssh/conf.d/*.conf");
    const lines = fc.array(line, { maxLength: 5 });
    const top = fc.array(fc.oneof({ arbitrary: line, weight: 5 }, include), { minLength: 4, maxLength: 14 });
    const same = fc.property(top, lines, lines, fc.constantFrom("api-01", "api-02", "db"), (config, a, b, alias) => {
      const files = { config: config.join("\n"), "conf.d/a.conf": a.join("\n"), "conf.d/b.conf": b.join("\n") };
      expectSameAsSsh(createHome(files), alias);
    });
    await fc.assert(same, { seed: 3, numRuns: 200 });
  });

  const samples = findPublicData("ssh-config");
  test.skipIf(!samples)("for the public samples", () => {
    const aliases = [
      "wap",
      "wap2",
      "wopr",
      "dhcp-01",
      "test.test",
      "bastion",
      "a.prod.example.com",
      "a.dialup.example.com",
    ];
    for (const name of readdirSync(samples).filter((file) => file !== "LICENSE" && file !== "include")) {
      const home = createHome({ config: `IgnoreUnknown Port2\n${readFileSync(join(samples, name), "utf8")}` });
      for (const alias of aliases) expectSameAsSsh(home, alias);
    }
  });
});

describe("the ssh config", () => {
  test("follows relative and ~ includes, and lists their hosts", () => {
    const home = createHome({
      config: "\uFEFFInclude work/*\r\nInclude ~/.ssh/more missing\r\nHost db web-* !x\r\n",
      "work/a": "Host api-01\n HostName 10.0.0.1\n Port 2200",
      "work/.hidden": "Host hidden",
      more: "Host api-02\n HostKeyAlias shared\n UserKnownHostsFile ~/.ssh/kh.%h",
    });
    const config = loadConfig(home);
    expect(config.listAliases()).toEqual(["api-01", "api-02", "db"]);
    expect(config.resolve("me@api-01")).toMatchObject({ host: "10.0.0.1", user: "me", label: "[10.0.0.1]:2200" });
    expect(config.resolve("api-02")).toMatchObject({ label: "shared", knownHostsFiles: [`${home}/.ssh/kh.api-02`] });
  });

  test("reports skipped directives without executing them", () => {
    const config = `Match host a exec "touch $HOME/ran"\n User other
      Host b\n ProxyCommand touch $HOME/ran
      Host c\n ProxyCommand ssh -q -W %h:%p me@gate
      Host d\n ProxyJump one,me@two:2200`;
    const home = createHome({ config });
    const [a, b, c, d] = ["a", "b", "c", "d"].map((alias) => loadConfig(home).resolve(alias));
    expect(a).toMatchObject({ uncertain: true, user: userInfo().username });
    expect(b).toMatchObject({ uncertain: false, needsProxyCommand: true });
    expect(c).toMatchObject({ needsProxyCommand: false, jumps: ["me@gate"] });
    expect(d.jumps).toEqual(["one", "me@two:2200"]);
    expect(existsSync(join(home, "ran"))).toBe(false);
  });

  test.each([
    ["Include config", "includes itself"],
    ['Host a\nUser "x', "line 2"],
    ["Host", "line 1"],
    ["Port ssh", "not a number"],
    ["H\0o\0s\0t\0", "UTF-8"],
  ])("reports the syntax error in %j", (config, fault) => {
    expect(() => loadConfig(createHome({ config })).resolve("a")).toThrow(fault);
  });

  test("splits destinations", () => {
    expect(splitDestination("a@b.example@[::1]:2200")).toEqual({ user: "a@b.example", alias: "::1", port: "2200" });
    expect(splitDestination("fe80::1:22")).toEqual({ alias: "fe80::1:22" });
    expect(splitDestination("ssh://web:22")).toEqual({ alias: "web", port: "22" });
    expect(() => splitDestination("a b")).toThrow("not a host");
  });

  test("matches patterns as a regular expression would", async () => {
    const text = (letters) => fc.string({ unit: fc.constantFrom(...letters), maxLength: 7 });
    const matchesLikeRegExp = (pattern, name) =>
      matchesWildcard(pattern, name) ===
      new RegExp(`^${pattern.replaceAll("?", ".").replaceAll("*", ".*")}$`).test(name);
    await fc.assert(fc.property(text("ab*?"), text("ab"), matchesLikeRegExp), { seed: 3, numRuns: 2000 });
  });
});

test.skipIf(!hasPrograms("ssh-keygen")).each(["in clear", "hashed"])("known_hosts is read %s", (form) => {
  const home = createHome({ config: "" });
  const [old, current, ecdsa, revoked] = ["ed25519", "ed25519", "ecdsa", "ed25519"].map(
    (type, index) => generateKeyPair(join(home, `${index}`), type).publicLine,
  );
  const file = join(home, "known_hosts");
  const entries = [
    `web,10.0.0.1 ${old}`,
    `web ${current} a comment`,
    `web ${ecdsa}`,
    `[web]:2200 ${ecdsa}`,
    `# gone ${old}`,
    `@cert-authority signed ${old}`,
    `lost ${revoked}`,
    `@revoked * ${revoked}`,
    `*.lab,!x.lab ${old}`,
  ];
  writeFileSync(file, `${entries.join("\n")}\n`);
  if (form === "hashed") execFileSync("ssh-keygen", ["-H", "-f", file], { stdio: "pipe" });
  writeFileSync(file, `\uFEFF${readFileSync(file, "utf8").replaceAll("\n", " \r\n")}`);

  const knownHosts = new KnownHosts([file, join(home, "absent")]);
  const getKeys = (...labels) => labels.map((label) => knownHosts.getKey(label));
  expect(getKeys("WEB", "10.0.0.1", "[web]:2200", "a.lab")).toEqual([current, old, ecdsa, old]);
  expect(getKeys("[web]:2201", "gone", "signed", "lost", "x.lab").filter(Boolean)).toEqual([]);
  expect(knownHosts.listNames().includes("web")).toBe(form === "in clear");
});
