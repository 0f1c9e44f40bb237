import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { HostStatus } from "../../channels/host/status.ts";
import type { Row } from "../../protocol/prompt-rows.ts";
import { asObject } from "../../system/json.ts";
import { callMethod } from "./api.ts";
import { Badge, Empty, Heading, Json, Pending, Rows, Text, Title } from "./components.tsx";
import { formatAge, formatDuration, formatTime } from "./format.ts";
import { useLoad } from "./hooks.ts";

export function Hosts(): JSX.Element {
  const [refreshCount, setRefreshCount] = useState(0);
  const hosts = useLoad((signal) => callMethod("hosts", {}, signal), String(refreshCount));
  return (
    <section aria-label="Hosts">
      <Heading title="Hosts">
        <button type="button" onClick={() => setRefreshCount(refreshCount + 1)}>
          Refresh
        </button>
      </Heading>
      <Pending loadState={hosts}>Polling mailboxes…</Pending>
      {hosts.value?.length === 0 && (
        <Empty title="No hosts yet">Run `sp add host` to enrol a server that takes signed orders.</Empty>
      )}
      <div class="tiles">
        {hosts.value?.map((host) => (
          <Host key={host.connection} host={host} />
        ))}
      </div>
    </section>
  );
}

function Host({ host: { connection, report, unanswered, flags } }: { host: HostStatus }): JSX.Element {
  const rows = [
    { label: "Last report", lines: [report ? formatAge(report.time) : "never: run sp-host poll on the host"] },
    {
      label: "Unanswered",
      lines: unanswered.map(({ id, expiresAt }) => `order ${id}, until ${formatTime(expiresAt)}`),
    },
    ...(report ? buildFactRows(report.facts) : []),
  ];
  return (
    <article class="panel padded" aria-label={connection}>
      <Title name={connection}>
        <Badge tone={report ? "info" : "plain"}>{`stage: ${report?.facts.stage ?? "unknown"}`}</Badge>
      </Title>
      {flags.map(({ flag, detail }) => (
        <p key={detail} class="notice warn">
          <strong class="capitalized">{flag}.</strong> <Text>{detail}</Text>
        </p>
      ))}
      <Rows rows={rows} />
      {report && (
        <details>
          <summary>The whole report</summary>
          <Json value={report} />
        </details>
      )}
    </article>
  );
}

/** Formats `facts`. The host supplies them, so any field may be missing or have an unexpected type. */
function buildFactRows(facts: Record<string, unknown>): Row[] {
  const toArray = (value: unknown): unknown[] => (Array.isArray(value) ? value : value ? [value] : []);
  const toText = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));
  const toNumber = (value: unknown): number => (typeof value === "number" ? value : Number.NaN);
  const joinValues = (values: unknown[]): string[] => (values.length > 0 ? [values.map(toText).join(", ")] : []);
  const formatGibibytes = (bytes: unknown): string => (toNumber(bytes) / 2 ** 30).toFixed(1);
  const formatCapacity = (value: unknown): string => {
    const { mount, availableBytes, totalBytes } = asObject(value);
    return `${formatGibibytes(availableBytes)} of ${formatGibibytes(totalBytes)} GiB free${mount ? ` on ${toText(mount)}` : ""}`;
  };
  return [
    { label: "System", lines: joinValues([...toArray(facts.os), ...toArray(facts.kernel)]) },
    { label: "Up for", lines: toArray(facts.uptime_s).map((seconds) => formatDuration(toNumber(seconds) * 1000)) },
    { label: "Load", lines: joinValues(toArray(facts.load).map((load) => toNumber(load).toFixed(2))) },
    { label: "Memory", lines: toArray(facts.memory).map(formatCapacity) },
    { label: "Disks", lines: toArray(facts.disks).map(formatCapacity) },
    { label: "Failed units", lines: joinValues(toArray(facts.failedUnits)) },
    { label: "TCP ports", lines: joinValues(toArray(asObject(facts.listeningPorts).tcp)) },
    { label: "Operations", lines: joinValues(Object.keys(asObject(facts.operations))) },
  ];
}
