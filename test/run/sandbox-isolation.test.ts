import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { Guards } from "../../src/frontends/sandbox/guards.ts";
import { Layout } from "../../src/frontends/sandbox/layout.ts";
import { hasPrograms } from "../support/requirements.ts";
import { runProgram, SP, waitUntil } from "../support/sealpost.ts";
import { collectOutput, useRun } from "./fixture.ts";

const canRestrictSockets =
  process.platform === "linux" && (await import("../../src/platform/confinement.ts")).canRestrictUnixSockets();
if (!canRestrictSockets) console.warn("SKIPPING tests that need: Landlock ABI 9 (Linux 7.1)");

describe.skipIf(!hasPrograms("bwrap", "curl", "git"))("--sandbox", () => {
  const fixture = useRun();
  let project: string;
  beforeEach(() => {
    project = mkdtempSync(join(fixture.dir, "project-"));
  });
  const runSandboxed = (script, flags = []) =>
    fixture.runShell(script, { cwd: project, flags: ["--sandbox", ...flags] });
  /** Runs `setupScript`, and then `finalScript` after a call of `resume`. */
  const startSandbox = async (setupScript, finalScript = "", flags = []) => {
    execFileSync("mkfifo", [join(project, "resume")]);
    const running = runSandboxed(`${setupScript}\nexec 8<>resume; echo ready; read line <&8\n${finalScript}`, flags);
    onTestFinished(() => void running.child.kill());
    const getOutput = collectOutput(running);
    await waitUntil(() => getOutput().includes("ready"), "the command");
    const resume = () => {
      writeFileSync(join(project, "resume"), "\n");
      return running;
    };
    return { running, resume };
  };
  const isQuarantined = (directory, name) =>
    readdirSync(join(project, directory)).some((entry) => entry.startsWith(`${name}.from-sandbox-`)) &&
    !existsSync(join(project, directory, name));
  const startSocketServer = async (name) => {
    const server = createServer((socket) => socket.on("error", () => {}).end("HTTP/1.0 200 OK\r\n\r\n"));
    await once(server.listen(join(project, name)), "listening");
    onTestFinished(() => server.close());
  };
  const connectTo = (name) => `curl -fs --noproxy '*' --unix-socket ${name} http://localhost/ && echo ${name}`;
  const createRepositories = (count) => {
    for (let index = 0; index < count; index++) {
      const gitDirectory = join(project, `repo-${index}/.git`);
      for (const name of ["objects", "refs"]) mkdirSync(join(gitDirectory, name), { recursive: true });
      writeFileSync(join(gitDirectory, "HEAD"), "ref: refs/heads/main\n");
      writeFileSync(join(gitDirectory, "config"), "");
    }
  };

  test("guarded files are quarantined while the command still runs", async () => {
    const { resume } = await startSandbox(`touch .envrc; mkdir .vscode; touch .vscode/tasks.json
      git init -q a/b; touch a/b/.git/hooks/pre-commit; git -C a/b config core.pager mine
      git init -q node_modules/c; touch node_modules/c/.git/hooks/pre-commit`);
    const paths = [
      [".", ".envrc"],
      [".vscode", "tasks.json"],
      ["a/b/.git", "hooks"],
      ["a/b/.git", "config"],
      ["node_modules/c/.git", "hooks"],
    ];
    await waitUntil(() => paths.every(([directory, name]) => isQuarantined(directory, name)), "the quarantine");
    expect((await resume()).stderr).toContain(".envrc appeared during the run");
  });

  test("no guarded file remains after sp run is killed with SIGKILL", async () => {
    const writer =
      "while :; do true >.envrc; mkdir -p new/.git/hooks; touch new/.git/hooks/pre-commit; done 2>/dev/null";
    const { running } = await startSandbox(`git init -q new; : >.envrc; ${writer} &`);
    process.kill(-running.child.pid, "SIGKILL");
    const { stderr } = await running;
    expect(isQuarantined(".", ".envrc")).toBe(true);
    expect(existsSync(join(project, "new/.git/hooks/pre-commit"))).toBe(false);
    expect(stderr).toContain(".envrc appeared during the run");
  });

  test("repositories and worktrees can be created and removed with nothing quarantined", async () => {
    const result = await runSandboxed(`set -e; for i in 1 2 3 4 5; do
      git init -q a; git -C a config commit.gpgSign false; git -C a commit -q --allow-empty -m first
      git -C a worktree add -q ../tree; git clone -q a b; git -c protocol.file.allow=always -C b submodule -q add ../a
      rm -rf a b tree; done`);
    expect(result).toMatchObject({ code: 0, stderr: "" });
  });

  test("a guarded file that is replaced from outside is reported", async () => {
    fixture.git("init", project);
    const { resume } = await startSandbox("");
    fixture.git("-C", project, "config", "user.name", "Other");
    expect((await resume()).stderr).toContain(".git/config was replaced from outside");
  });

  test.runIf(canRestrictSockets)("a host socket that opens after the start is unreachable", async () => {
    await startSocketServer("named.sock");
    const script = `test -S late.sock && echo exists; ${connectTo("late.sock")}; ${connectTo("named.sock")}`;
    const { resume } = await startSandbox("", script, ["--write", "named.sock"]);
    await startSocketServer("late.sock");
    expect((await resume()).stdout).toBe("ready\nexists\nnamed.sock\n");
  });

  test("its own sockets, and renames between directories, work", async () => {
    writeFileSync(
      join(project, "server.cjs"),
      `const path = process.argv[2];
      require("fs").mkdirSync("d", { recursive: true });
      require("fs").writeFileSync("file", "");
      require("fs").renameSync("file", "d/file");
      require("http").createServer((_request, response) => response.end()).listen(path, () =>
        require("child_process").exec(\`${connectTo("$" + "{path}")}\`, (_error, stdout) => {
          process.stdout.write(stdout, () => process.exit());
        }));`,
    );
    const { stdout, stderr } = await runSandboxed("node server.cjs own.sock; node server.cjs /tmp/own.sock");
    expect(stdout, stderr).toBe("own.sock\n/tmp/own.sock\n");
  });

  test.runIf(hasPrograms("unshare"))("it cannot create a user namespace", async () => {
    expect((await runProgram("unshare", ["--user", "true"])).code).toBe(0);
    expect(await runSandboxed("unshare --user true")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("unshare failed"),
    });
  });

  test.runIf(hasPrograms("perl"))("the keyring system calls are unavailable", async () => {
    // An invalid operation, which fails with EOPNOTSUPP (95) without the filter.
    const script = `perl -e 'syscall(${process.arch === "x64" ? 250 : 219}, 9999); print $! + 0'`;
    expect((await runSandboxed(script)).stdout).toBe("38");
  });

  test("the command starts with its environment, and with no signal ignored or blocked", async () => {
    const { stdout } = await fixture.runShell("grep -E '^Sig(Ign|Blk)' /proc/self/status; env | grep ^NODE_[OC]", {
      cwd: project,
      flags: ["--sandbox"],
      env: { NODE_OPTIONS: "--no-warnings" },
    });
    expect(stdout).toMatch(/^SigBlk:\t0+\nSigIgn:\t0+\nNODE_OPTIONS=--no-warnings\n$/);
  });

  test.runIf(hasPrograms("tmux"))("it cannot write the terminal's clipboard", async () => {
    const tmux = (...args) =>
      execFileSync("tmux", ["-S", join(fixture.dir, "tmux"), ...args], { env: fixture.env, cwd: project }).toString();
    writeFileSync(join(project, "tmux.conf"), "set -s set-clipboard on\n");
    const copy = (text) => `printf '\\033]5'; sleep 0.1; printf '2;c;${btoa(text)}\\007'`;
    writeFileSync(join(project, "copy.sh"), `${copy("inside")}; echo visible`);
    const script = `${copy("outside")}; ${process.execPath} ${SP} run --with all --sandbox -- sh copy.sh; echo end; read line`;
    const serverPid = tmux("-f", "tmux.conf", "new-session", "-dPF", "#{pid}", "-x", "150", "sh", "-c", script);
    onTestFinished(() => void process.kill(Number(serverPid)));
    await fixture.approve();
    await waitUntil(() => /^end$/m.test(tmux("capture-pane", "-p")), "the run to end");
    expect(tmux("list-buffers", "-F", "#{buffer_sample}")).toBe("outside\n");
    expect(tmux("capture-pane", "-p")).toContain("visible\nsp: the sandbox was refused access to the clipboard.");
  });

  test("each of 1,000 nested repositories is guarded, and the command has no capability", async () => {
    createRepositories(1000);
    const { stdout, stderr } = await runSandboxed(
      `for git in repo-*/.git; do test -w $git/config -o -w $git/hooks && echo $git; done
      mv repo-7 moved && echo moved; mv repo-8/.git repo-8/moved && echo moved
      test -w /proc/1/root$PWD/repo-9/.git/config && echo reachable
      grep -E '^Cap.*[1-9a-f]0*$' /proc/self/status; unshare --user true && echo unshared
      git -C repo-999 commit -q --allow-empty -m first && echo committed`,
      ["--write", "repo-5/.git/config"],
    );
    expect(stdout, stderr).toBe("repo-5/.git\ncommitted\n");
    expect(readFileSync(join(project, "repo-999/.git/refs/heads/main"), "utf8")).toMatch(/^\w{40}/);
  });

  test("more than 5,000 repositories are refused, and the message states the limit", () => {
    createRepositories(5001);
    expect(() => new Guards(new Layout(), [project]).guardProject(project)).toThrow("more than 5000 git repositories");
  });
});
