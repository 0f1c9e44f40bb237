import { closeSync, constants, openSync, readdirSync } from "node:fs";
import { libc } from "./libc.ts";

const TCSADRAIN = 1;
/** At least the size of `struct termios` on every platform. */
const TERMIOS_BYTES = 256;
/** These are the values on Linux, because only the sandbox uses them. */
const FIOCLEX = 0x5451;
const TIOCGWINSZ = 0x5413;
const TIOCSWINSZ = 0x5414;

const tcgetpgrp = libc.func("int tcgetpgrp(int fd)");
const getpgrp = libc.func("int getpgrp()");
const tcgetattr = libc.func("int tcgetattr(int fd, void *modes)");
const tcsetattr = libc.func("int tcsetattr(int fd, int when, void *modes)");
const cfmakeraw = libc.func("void cfmakeraw(void *modes)");
const unlockpt = libc.func("int unlockpt(int fd)");
const ptsname = libc.func("const char *ptsname(int fd)");
const ioctl = libc.func("int ioctl(int fd, unsigned long request, void *argument)");

/**
 * Whether this process is in the terminal's foreground process group, which receives the signals of keys such as
 * Ctrl-C.
 */
export function isInForeground(): boolean {
  try {
    const fd = openSync("/dev/tty", constants.O_RDONLY | constants.O_NONBLOCK);
    const group = tcgetpgrp(fd);
    closeSync(fd);
    return group === getpgrp();
  } catch {
    return false;
  }
}

/** Opens a pseudo-terminal with the modes and the size of the terminal `templateFd`. */
export function openTerminal(templateFd: number): { masterFd: number; slaveFd: number } {
  const flags = constants.O_RDWR | constants.O_NOCTTY;
  const masterFd = openSync("/dev/ptmx", flags);
  unlockpt(masterFd);
  const slaveFd = openSync(ptsname(masterFd), flags);
  tcsetattr(slaveFd, TCSADRAIN, getTerminalModes(templateFd));
  copySize(templateFd, masterFd);
  return { masterFd, slaveFd };
}

export function copySize(sourceFd: number, targetFd: number): void {
  const size = Buffer.alloc(8);
  if (ioctl(sourceFd, TIOCGWINSZ, size) === 0) ioctl(targetFd, TIOCSWINSZ, size);
}

/** Unlike Node's raw mode, this also disables output processing. Returns a function that restores the modes. */
export function enableRawMode(fd: number): () => void {
  const originalModes = getTerminalModes(fd);
  const rawModes = Buffer.from(originalModes);
  cfmakeraw(rawModes);
  tcsetattr(fd, TCSADRAIN, rawModes);
  return () => tcsetattr(fd, TCSADRAIN, originalModes);
}

/** Sets close-on-exec on every descriptor above 2. Node does so only for low descriptor numbers. */
export function setCloseOnExec(): void {
  for (const fd of readdirSync("/proc/self/fd").map(Number)) if (fd > 2) ioctl(fd, FIOCLEX, null);
}

function getTerminalModes(fd: number): Buffer {
  const modes = Buffer.alloc(TERMIOS_BYTES);
  tcgetattr(fd, modes);
  return modes;
}
