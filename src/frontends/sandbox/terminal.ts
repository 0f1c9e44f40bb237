import { closeSync, createReadStream, createWriteStream } from "node:fs";
import { Transform, type Writable } from "node:stream";
import { isatty } from "node:tty";
import { copySize, enableRawMode, isInForeground, openTerminal } from "../../platform/terminal.ts";
import { EscapeFilter } from "./escape-filter.ts";

const STANDARD_FDS = [0, 1, 2];

/** The sandbox's standard descriptors. */
export interface Terminal {
  stdio: number[];
  /**
   * Call it after the sandbox has exited. Resolves when all output is written and the terminal's modes are restored.
   */
  close(): Promise<void>;
}

/**
 * Replaces the user's terminal with a new pseudo-terminal. A process with a descriptor of the user's terminal could
 * inject input (TIOCSTI), or read what the user types at another program's prompt.
 */
export function openPseudoTerminal(printMessage: (message: string) => void): Terminal {
  const userTerminalFd = [1, 2, 0].find((fd) => isatty(fd));
  if (userTerminalFd === undefined) return { stdio: STANDARD_FDS, close: async () => {} };
  const { masterFd, slaveFd } = openTerminal(userTerminalFd);
  process.on("SIGWINCH", () => copySize(userTerminalFd, masterFd));
  const screen: Writable =
    [process.stdout, process.stderr].find(({ isTTY }) => isTTY) ?? createWriteStream("", { fd: userTerminalFd });
  const output = createReadStream("", { fd: masterFd, autoClose: false });
  const filter = new EscapeFilter();
  const filtered = new Transform({ transform: (chunk, _encoding, done) => done(null, filter.filterChunk(chunk)) });
  // Reading fails with EIO when the last process has closed the slave side.
  output.on("error", () => filtered.end()).pipe(filtered);
  const outputEnded = new Promise((resolve) => filtered.on("end", resolve));
  filtered.pipe(
    screen.on("error", () => filtered.resume()),
    { end: false },
  );
  const restoreInput = isatty(0) && isInForeground() ? forwardInput(masterFd) : undefined;
  return {
    stdio: STANDARD_FDS.map((fd) => (isatty(fd) ? slaveFd : fd)),
    async close() {
      closeSync(slaveFd);
      await outputEnded;
      restoreInput?.();
      if (filter.hasBlockedClipboard) printMessage("sp: the sandbox was refused access to the clipboard.");
    },
  };
}

/**
 * Forwards standard input to `masterFd` in raw mode. Returns a function that stops it and restores the terminal's
 * modes.
 */
function forwardInput(masterFd: number): () => void {
  const { stdin } = process;
  // Another program of a pipeline may be writing to the terminal, and needs its line ends translated.
  const restoreModes = isatty(1) ? enableRawMode(0) : stdin.setRawMode(true).setRawMode.bind(stdin, false);
  const input = createWriteStream("", { fd: masterFd, autoClose: false }).on("error", () => {});
  stdin.on("error", () => {}).pipe(input);
  return () => {
    stdin.unpipe(input).pause();
    restoreModes();
  };
}
