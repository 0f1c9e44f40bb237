import type { AuditLog } from "../../audit/writer.ts";

export const ERROR_RECORD_LIMITS = { windowMs: 10_000, recordCount: 20 };

/** Records errors of operator methods as `event`. Past `recordCount` in one window, it records only their count. */
export class OperatorErrorRecorder {
  readonly #audit: Pick<AuditLog, "append">;
  readonly #event: string;
  #errorCount = 0;

  constructor(audit: Pick<AuditLog, "append">, event = "internal_error") {
    this.#event = event;
    this.#audit = audit;
  }

  recordError(method: string, maskedCause: string): void {
    if (this.#errorCount === 0) setTimeout(() => this.#endWindow(), ERROR_RECORD_LIMITS.windowMs).unref();
    if (this.#errorCount++ >= ERROR_RECORD_LIMITS.recordCount) return;
    this.#audit.append({ type: "operator", event: this.#event, name: method, detail: maskedCause });
  }

  #endWindow(): void {
    const omittedCount = this.#errorCount - ERROR_RECORD_LIMITS.recordCount;
    this.#errorCount = 0;
    if (omittedCount <= 0) return;
    const detail = `${omittedCount} more errors exceeded the rate limit, and were not recorded individually.`;
    this.#audit.append({ type: "operator", event: this.#event, detail });
  }
}
