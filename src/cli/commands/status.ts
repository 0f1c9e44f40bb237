import { type Command, Option } from "commander";
import { getStatus } from "../../client/operator.ts";
import type { Status } from "../../protocol/views.ts";
import { formatCount, formatTimeOfDay } from "../../system/text.ts";
import { formatSwiftbarMenu, formatWaybarModule } from "../menu-bar.ts";
import { formatTable, printOutput, printResult } from "../output.ts";
import { addCommand, getCommandHome } from "../root.ts";

export function registerStatusCommands(root: Command): void {
  addCommand(
    root,
    "status",
    "show the lock state, the pending requests and the sessions",
    "sp status",
    "sp status --format swiftbar",
  )
    .option("--json", "print JSON")
    .addOption(new Option("--format <bar>", "print for a menu bar").choices(["swiftbar", "waybar"]).conflicts("json"))
    .action(async (options, command) => {
      const status = await getStatus(getCommandHome(command));
      if (options.format === "swiftbar") return printOutput(formatSwiftbarMenu(status, getCommandHome(command)));
      if (options.format === "waybar") return printOutput(formatWaybarModule(status));
      printResult(options, status ?? { running: false, locked: true, cards: 0, sessions: [] }, () =>
        formatStatus(status),
      );
    });
}

function formatStatus(status: Status | undefined): string {
  if (!status) return "The daemon is not running. `sp unlock` starts it.";
  const { locked, pid, cards: pendingCount, sessions, audit, witness } = status;
  const counts = `${formatCount(pendingCount, "request")} pending, ${formatCount(sessions.length, "session")}`;
  const lines = [`${locked ? "Locked" : "Unlocked"}, daemon pid ${pid}. ${counts}.`];
  // An older daemon, which is still running after an upgrade, sends none of these.
  const { queued_count: queuedCount = 0, expired_count: expiredCount = 0, windows = [] } = status;
  if (queuedCount > 0) lines.push(`Queued for a prompt: ${formatCount(queuedCount, "request")}.`);
  if (expiredCount > 0)
    lines.push(`${formatCount(expiredCount, "request")} expired before you decided. See \`sp pending\`.`);
  if (audit === "unavailable") {
    lines.push("The audit log cannot be written, so nothing runs. Check the disk, then run `sp unlock`.");
  }
  if (witness?.error) lines.push(`The witness is behind: ${witness.error}`);
  else if (witness) lines.push(`The witness holds the log up to record ${witness.reachedSeq ?? 0}.`);
  for (const { index, type, reason } of status.notification_failures ?? []) {
    lines.push(`The last notification to notifications[${index}] (${type}) failed: ${reason}.`);
  }
  if (sessions.length > 0) {
    lines.push(
      formatTable(
        sessions.map(({ id, pid, directory }) => [`  ${id}`, `pid ${pid}`, directory ?? "directory unavailable"]),
      ),
    );
  }
  if (windows.length > 0) {
    const rows = windows.map(({ id, session, use_count, expires_at }) => [
      `  ${id}`,
      session,
      formatCount(use_count, "use"),
      `until ${formatTimeOfDay(expires_at)}`,
    ]);
    lines.push("Open approval windows (`sp pending` shows their rules, `sp revoke ID` closes one):", formatTable(rows));
  }
  return lines.join("\n");
}
