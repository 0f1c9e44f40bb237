// An OTLP/HTTP client for logs, with the JSON encoding: https://opentelemetry.io/docs/specs/otlp/
import { hostname, userInfo } from "node:os";
import { unescape as percentDecode } from "node:querystring";
import { setTimeout as sleep } from "node:timers/promises";
import { ALARM_EVENTS } from "../../audit/alarm-events.ts";
import type { AuditEntry } from "../../audit/records.ts";
import { hashBytes } from "../../crypto/digest.ts";
import { createInvalidRequestError, getSystemCode, SealpostError } from "../../errors/errors.ts";
import { asObject, parseJson } from "../../system/json.ts";
import { printNotice, printWarnings } from "../output.ts";

/** The specification forbids retrying any other status. */
const RETRYABLE_STATUSES = [429, 502, 503, 504];
const REQUEST_TIMEOUT_MS = 30_000;
const INITIAL_BACKOFF_MS = 500;
const MAX_BACKOFF_MS = 30_000;
const MAX_RETRY_AFTER_MS = 60 * 60_000;
/** Applies without `--follow`. */
const MAX_ATTEMPTS = 3;
const MAX_RESPONSE_BYTES = 64 * 1024;
const MAX_MESSAGE_LENGTH = 300;

const LOOPBACK_HOST = /^(localhost|127(\.\d+){3}|\[::1\])$/;
const SEVERITIES = {
  info: { severityNumber: 9, severityText: "INFO" },
  warn: { severityNumber: 13, severityText: "WARN" },
};
const WARNING_OUTCOMES: unknown[] = ["refused", "denied", "failed"];
/** The fields of a record that are also attributes. */
const INDEXED_FIELDS = ["seq", "event", "session", "request", "name", "outcome", "code", "unattested"];

interface RetryableFailure {
  cause: string;
  retryAfterMs?: number;
}

export class OtlpExporter {
  readonly url: URL;
  readonly #headers: Headers;
  readonly #resource: object;
  /** Identifies the log, so that records of several users have distinct ids. */
  readonly #logId: string;

  constructor(url: string, signer: string, environment: NodeJS.ProcessEnv) {
    this.url = parseCollectorUrl(url);
    this.#headers = parseHeaders(environment);
    this.#logId = hashBytes(signer).slice(0, 16);
    const attributes = encodeAttributes({
      "service.name": "sealpost",
      "service.instance.id": this.#logId,
      "host.name": hostname(),
      "user.name": getUserName(),
      ...Object.fromEntries(parsePairs(environment, "OTEL_RESOURCE_ATTRIBUTES")),
    });
    this.#resource = { attributes };
  }

  /**
   * Sends `entries` in one request, with retries. Returns false if `signal` aborted before the collector accepted them.
   * `signal` does not interrupt a request, whose outcome would then be unknown.
   */
  async sendEntries(entries: AuditEntry[], retriesForever: boolean, signal: AbortSignal): Promise<boolean> {
    const logRecords = entries.map((entry) => this.#encodeRecord(entry));
    const scopeLogs = [{ scope: { name: "sealpost.audit" }, logRecords }];
    const body = JSON.stringify({ resourceLogs: [{ resource: this.#resource, scopeLogs }] });
    const range = `records ${entries[0]?.seq} to ${entries.at(-1)?.seq}`;
    let reportedCause: string | undefined;
    for (let attempt = 1; !signal.aborted; attempt++) {
      const failure = await this.#sendRequest(body, range);
      if (!failure) {
        if (reportedCause) printNotice(`The collector accepted ${range}.`);
        return true;
      }
      const message = `The collector at ${this.url.origin} did not accept ${range} (${failure.cause}).`;
      if (!retriesForever && attempt === MAX_ATTEMPTS)
        throw new SealpostError("unreachable", message, "Check that it is running. The next run sends them again.");
      if (retriesForever && failure.cause !== reportedCause) {
        printWarnings([`${message} Retrying until it does.`]);
        reportedCause = failure.cause;
      }
      const backoffMs = Math.min(INITIAL_BACKOFF_MS * 2 ** (attempt - 1), MAX_BACKOFF_MS) * (0.5 + Math.random() / 2);
      await sleep(Math.max(backoffMs, failure.retryAfterMs ?? 0), undefined, { signal }).catch(() => {});
    }
    return false;
  }

  /** Returns undefined if the collector accepted `body`. Throws if the failure must not be retried. */
  async #sendRequest(body: string, range: string): Promise<RetryableFailure | undefined> {
    let response: Response;
    try {
      const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
      response = await fetch(this.url, { method: "POST", headers: this.#headers, body, redirect: "manual", signal });
    } catch (error) {
      const { cause, name } = error as Error;
      return { cause: getSystemCode(cause) ?? (cause instanceof Error ? cause.message : name) };
    }
    const { ok, status, headers } = response;
    const result = await readResponse(response);
    if (RETRYABLE_STATUSES.includes(status))
      return { cause: `HTTP ${status}`, retryAfterMs: parseRetryAfter(headers.get("retry-after")) };
    // A web page, such as a proxy's login form, does not acknowledge records.
    if (!ok || headers.get("content-type")?.startsWith("text/html")) {
      const explanation = ok ? ", with a web page" : formatServerMessage(result.message);
      throw createInvalidRequestError(
        `The collector at ${this.url.origin}${this.url.pathname} responded to ${range} with HTTP ${status}${explanation}.`,
        [401, 403].includes(status)
          ? "Set its credentials in OTEL_EXPORTER_OTLP_HEADERS. The next run sends these records again."
          : "Check that the URL is an OTLP/HTTP endpoint for logs, usually /v1/logs on port 4318. The next run sends these records again.",
      );
    }
    // The specification forbids retrying a partial success, which does not say which records were rejected.
    const { rejectedLogRecords = 0, errorMessage } = asObject(result.partialSuccess);
    const rejectedCount = Number(rejectedLogRecords);
    if (rejectedCount > 0) process.exitCode = 1;
    if (rejectedCount > 0 || errorMessage)
      printWarnings([`The collector rejected ${rejectedCount} of ${range}${formatServerMessage(errorMessage)}.`]);
    return undefined;
  }

  #encodeRecord(entry: AuditEntry): object {
    const fields = asObject(entry);
    const isWarning = ALARM_EVENTS.includes(String(fields.event)) || WARNING_OUTCOMES.includes(fields.outcome);
    return {
      timeUnixNano: `${entry.time}000000`,
      observedTimeUnixNano: `${Date.now()}000000`,
      ...(isWarning ? SEVERITIES.warn : SEVERITIES.info),
      body: { stringValue: JSON.stringify(entry) },
      attributes: encodeAttributes({
        "log.record.uid": `${this.#logId}-${entry.seq}-${entry.time}`,
        "sealpost.type": entry.type,
        ...Object.fromEntries(INDEXED_FIELDS.map((field) => [`sealpost.${field}`, fields[field]])),
      }),
    };
  }
}

/** A URL without a path gets `/v1/logs`. An error message never contains `text`, which may have a password. */
export function parseCollectorUrl(text: string): URL {
  const url = URL.parse(text.trim());
  if (!url || !["http:", "https:"].includes(url.protocol))
    throw createInvalidRequestError("--otlp is not an HTTP URL.", "Pass one such as http://localhost:4318.");
  if (url.username || url.password) {
    const hint = "Set an Authorization header in OTEL_EXPORTER_OTLP_HEADERS instead.";
    throw createInvalidRequestError("--otlp contains a user name or password.", hint);
  }
  if (url.protocol === "http:" && !LOOPBACK_HOST.test(url.hostname)) {
    const hint = "Use https, or a collector on localhost that forwards them.";
    throw createInvalidRequestError(`--otlp would send decrypted records to ${url.host} without TLS.`, hint);
  }
  if (url.pathname === "/") url.pathname = "/v1/logs";
  return url;
}

function parseHeaders(environment: NodeJS.ProcessEnv): Headers {
  const variable = `OTEL_EXPORTER_OTLP_${environment.OTEL_EXPORTER_OTLP_LOGS_HEADERS ? "LOGS_" : ""}HEADERS`;
  try {
    const headers = new Headers(parsePairs(environment, variable));
    headers.set("content-type", "application/json");
    return headers;
  } catch {
    throw createPairsError(variable);
  }
}

/** Parses OpenTelemetry's `key=value,key=value` lists, whose values are percent-encoded. */
function parsePairs(environment: NodeJS.ProcessEnv, variable: string): [string, string][] {
  const items = (environment[variable] ?? "").split(",").filter((item) => item.trim() !== "");
  return items.map((item) => {
    const [, key, value = ""] = /^\s*([^\s=]+)\s*=(.*)$/s.exec(item) ?? [];
    if (key === undefined) throw createPairsError(variable);
    return [key, percentDecode(value.trim())];
  });
}

function createPairsError(variable: string): SealpostError {
  return createInvalidRequestError(`${variable} is invalid.`, "Write it as name=value pairs, separated by commas.");
}

/** Omits undefined `values`. A 64-bit integer is a decimal string, and a protobuf string must be valid Unicode. */
function encodeAttributes(values: Record<string, unknown>): object[] {
  return Object.entries(values).flatMap<object>(([key, value]) => {
    if (typeof value === "string") return { key, value: { stringValue: value.toWellFormed() } };
    if (typeof value === "boolean") return { key, value: { boolValue: value } };
    return Number.isSafeInteger(value) ? { key, value: { intValue: String(value) } } : [];
  });
}

/** Returns undefined for a uid that has no account, as in some containers. */
function getUserName(): string | undefined {
  try {
    return userInfo().username;
  } catch {
    return undefined;
  }
}

/** Returns `{}` unless the body is a JSON object of at most `MAX_RESPONSE_BYTES`. The status alone decides a retry. */
async function readResponse({ body }: Response): Promise<Record<string, unknown>> {
  const chunks: Uint8Array[] = [];
  let byteCount = 0;
  try {
    for await (const chunk of body ?? []) {
      byteCount += chunk.length;
      if (byteCount > MAX_RESPONSE_BYTES) return {};
      chunks.push(chunk);
    }
  } catch {
    return {};
  }
  return asObject(parseJson(Buffer.concat(chunks).toString()));
}

/** Converts a number of seconds or an HTTP date to a delay. */
function parseRetryAfter(header: string | null): number | undefined {
  const delayMs = /^\d+$/.test(header ?? "") ? Number(header) * 1000 : Date.parse(header ?? "") - Date.now();
  return Number.isNaN(delayMs) ? undefined : Math.min(delayMs, MAX_RETRY_AFTER_MS);
}

function formatServerMessage(message: unknown): string {
  return typeof message === "string" && message ? `: ${JSON.stringify(message.slice(0, MAX_MESSAGE_LENGTH))}` : "";
}
