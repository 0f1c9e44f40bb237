import { realpathSync } from "node:fs";
import { createInvalidRequestError } from "../errors/errors.ts";
import type { Status } from "../protocol/views.ts";
import type { Home } from "../system/home.ts";
import { escapeInvisible, formatCount } from "../system/text.ts";

// An agent controls its directory name, and the status comes from an unauthenticated socket. No text from a status may
// therefore become menu syntax or a command argument.

const SESSION_ID = /^s[0-9a-f]+$/;
const MAX_LISTED_SESSIONS = 20;

type State = "stopped" | "locked" | "unlocked" | "waiting" | "trouble";

const SYMBOLS: Record<State, string> = {
  stopped: "lock.slash",
  locked: "lock.fill",
  unlocked: "lock.open",
  waiting: "bell.badge.fill",
  trouble: "exclamationmark.triangle.fill",
};

/** A SwiftBar plugin's output. No entry approves anything. */
export function formatSwiftbarMenu(status: Status | undefined, home: Home): string {
  const { state, title, lines } = summarizeStatus(status);
  const formatTextItem = (line: string): string =>
    `${escapeInvisible(line).replaceAll("|", "<U+007C>")} | emojize=false symbolize=false`;
  const formatActionItem = (label: string, terminal: boolean, ...args: string[]): string => {
    const argv = [realpathSync(process.argv[1] ?? ""), "--home", home.dir, ...args];
    const params = argv.map((argument, index) => `param${index + 1}=${quoteArgument(argument)}`).join(" ");
    return `${label} | bash=${quoteArgument(process.execPath)} ${params} terminal=${terminal} refresh=true`;
  };
  const sessions = listRecentSessions(status).flatMap((session) => [
    formatTextItem(formatSessionLine(session)),
    formatActionItem("--Revoke", false, "revoke", session.id),
  ]);
  const actions =
    status?.locked === false
      ? [formatActionItem("Lock", false, "lock")]
      : [formatActionItem("Unlock…", true, "unlock")];
  if (sessions.length > 0) actions.push(formatActionItem("Revoke all sessions", false, "revoke", "--all"));
  const groups = [
    [`${title} | sfimage=${SYMBOLS[state]}`],
    lines.map(formatTextItem),
    sessions,
    [formatActionItem("Open the console", true, "console"), ...actions],
  ];
  return groups.flatMap((group) => (group.length > 0 ? [group.join("\n")] : [])).join("\n---\n");
}

/** One line of JSON for a Waybar custom module, whose text and tooltip are Pango markup. */
export function formatWaybarModule(status: Status | undefined): string {
  const { state, title, lines } = summarizeStatus(status);
  const escapeMarkup = (line: string): string =>
    escapeInvisible(line).replace(/[&<>'"\\]/g, (character) => `&#${character.charCodeAt(0)};`);
  const tooltip = [...lines, ...listRecentSessions(status).map(formatSessionLine)].map(escapeMarkup).join("\n");
  return JSON.stringify({ text: `sp: ${title}`, alt: state, class: state, tooltip });
}

function summarizeStatus(status: Status | undefined): { state: State; title: string; lines: string[] } {
  if (!status) return { state: "stopped", title: "stopped", lines: ["The daemon is not running"] };
  if (status.locked) return { state: "locked", title: "locked", lines: ["The vault is locked"] };
  const [pendingCount, sessions] = [Number(status.cards), formatCount(Number(status.sessions.length), "session")];
  const lines = ["The vault is unlocked", `${formatCount(pendingCount, "request")} pending, ${sessions}`];
  if (status.witness?.error) lines.push("The witness is behind");
  if (status.audit === "unavailable") {
    return { state: "trouble", title: "no log", lines: [...lines, "The log cannot be written, so nothing runs"] };
  }
  return pendingCount > 0
    ? { state: "waiting", title: `${pendingCount} waiting`, lines }
    : { state: "unlocked", title: sessions, lines };
}

function listRecentSessions(status: Status | undefined): Status["sessions"] {
  const sessions = status?.sessions.filter(({ id }) => SESSION_ID.test(id)) ?? [];
  return sessions.slice(-MAX_LISTED_SESSIONS);
}

function formatSessionLine({ id, pid, directory }: Status["sessions"][number]): string {
  return `${id}  pid ${pid}  ${directory ?? "directory unavailable"}`;
}

/** SwiftBar passes `argument` to a shell, and has no escape that survives both its parser and the shell's. */
function quoteArgument(argument: string): string {
  if (/^[\p{L}\p{M}\p{N} /._@+,:=-]+$/u.test(argument)) return `"${argument}"`;
  throw createInvalidRequestError(
    `SwiftBar cannot safely run a command that holds the path ${argument}.`,
    "Use a directory whose name has only letters, digits, spaces, dots and dashes.",
  );
}
