import { basename } from "node:path";

const COMMAND_INTERPRETERS = new Set(
  [
    "sh ash bash dash zsh ksh mksh csh tcsh fish rbash busybox toybox coreutils pwsh nu elvish yash",
    "python pypy perl ruby irb node nodejs deno bun php lua luajit tclsh wish expect awk gawk mawk nawk sed java gdb rscript",
    "env tee xargs find nice ionice nohup timeout time watch stdbuf setsid flock chroot unshare nsenter taskset chrt",
    "strace ltrace script screen tmux make npx parallel systemd-run setpriv runuser sg ssh ld.so ld-linux",
    "capsh prlimit setarch logsave run-parts start-stop-daemon ld-musl npm at batch",
    "sudo sudoedit su doas pkexec run0",
    "vi vim view vimdiff nvim ex ed nano pico emacs editor sensible-editor less more most man pager sensible-pager",
  ].flatMap((line) => line.split(" ")),
);

/**
 * Returns whether `program` is a shell, interpreter, editor or pager, or otherwise runs or writes what its arguments
 * specify.
 */
export function isCommandInterpreter(program: string): boolean {
  const name = basename(program).toLowerCase();
  const unversionedName = name.replace(/^(ld-linux|ld-musl|vim|perl|python)[-.\d].*$/, "$1").replace(/-?[\d.]+$/, "");
  return COMMAND_INTERPRETERS.has(name) || COMMAND_INTERPRETERS.has(unversionedName);
}
