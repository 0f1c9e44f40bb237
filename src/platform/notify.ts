import { spawn } from "node:child_process";
import { platform } from "./platform.ts";

const MIN_INTERVAL_MS = 5000;

let lastNotificationTime = Number.NEGATIVE_INFINITY;

/** Shows a desktop notification, at most one per `MIN_INTERVAL_MS`. `text` must contain no text from an agent. */
export function showNotification(text: string): void {
  if (performance.now() - lastNotificationTime < MIN_INTERVAL_MS) return;
  lastNotificationTime = performance.now();
  const [program, ...args] = platform.getNotifierCommand(text);
  spawn(program, args, { stdio: "ignore", timeout: MIN_INTERVAL_MS }).on("error", () => {});
}
