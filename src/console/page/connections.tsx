import type { JSX } from "preact";
import type { ConnectionView } from "../connections.ts";
import { callMethod } from "./api.ts";
import { Alert, Badge, Empty, Heading, Pending, Rows, Text, Title } from "./components.tsx";
import { formatAge } from "./format.ts";
import { useLoad } from "./hooks.ts";

const APPROVAL_LABELS = { session: "runs without asking", ask: "asks each time", elevation: "needs an elevation" };

export function Connections(): JSX.Element {
  const connections = useLoad((signal) => callMethod("connections", {}, signal));
  // Loaded separately, because an unused connection requires a scan of the whole log.
  const lastUses = useLoad(async (signal) => new Map(await callMethod("lastUses", {}, signal)));
  const formatLastUse = (name: string): string => {
    if (!lastUses.value) return lastUses.failure ? "unavailable" : "searching the log…";
    const time = lastUses.value.get(name);
    return time === undefined ? "never" : formatAge(time);
  };
  return (
    <section aria-label="Connections">
      <Heading title="Connections" />
      <Pending loadState={connections}>Reading the catalog…</Pending>
      {connections.value && <Alert failure={lastUses.failure} />}
      {connections.value?.length === 0 && (
        <Empty title="No connections yet">Run `sp add` to store a credential and say what it may do.</Empty>
      )}
      <div class="tiles">
        {connections.value?.map((connection) => (
          <Connection key={connection.name} connection={connection} lastUse={formatLastUse(connection.name)} />
        ))}
      </div>
    </section>
  );
}

function Connection({ connection, lastUse }: { connection: ConnectionView; lastUse: string }): JSX.Element {
  const { name, channel, layer, purpose, scope, secrets, operations } = connection;
  const secretLines = secrets.map(({ name, set_at }) =>
    set_at ? `${name}, set ${formatAge(set_at)}` : `${name} is not stored: run sp secret set ${name}`,
  );
  const rows = [
    { label: "Last use", lines: [lastUse] },
    { label: secrets.length > 1 ? "Secrets" : "Secret", lines: secretLines },
    { label: "Operations", lines: operations.map(({ name, approval }) => `${name} ${APPROVAL_LABELS[approval]}`) },
    { label: "Scope", lines: scope.length > 0 ? scope : ["through operations only"] },
  ];
  return (
    <article class="panel padded" aria-label={name}>
      <Title name={name}>
        {secrets.some(({ set_at }) => !set_at) && <Badge tone="bad">secret missing</Badge>}
        <Badge tone="plain">{channel === "host" ? "host" : String(channel).toUpperCase()}</Badge>
        {layer && <Badge tone="plain">{`layer ${layer}`}</Badge>}
      </Title>
      <p class="muted">
        <Text>{purpose}</Text>
      </p>
      <Rows rows={rows} />
    </article>
  );
}
