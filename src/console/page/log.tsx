import type { JSX } from "preact";
import { useRef, useState } from "preact/hooks";
import type { LogQuery } from "../../audit/reader.ts";
import { downloadFile } from "./api.ts";
import { Chart } from "./chart.tsx";
import { Alert, Heading } from "./components.tsx";
import { useTask } from "./hooks.ts";
import { SearchForm, useSearch } from "./log-search.tsx";
import { Records } from "./records.tsx";

export function Log({ version }: { version: string }): JSX.Element {
  const [search, runSearch] = useSearch();
  const { id, query } = search;
  const form = useRef<HTMLFormElement>(null);
  const readForm = (): LogQuery => (form.current ? runSearch(form.current).query : query);
  const [renderedSearch, setRenderedSearch] = useState<string>();
  const task = useTask(JSON.stringify(search.fields));
  const runExport = (start: (timestamp: string) => Promise<void>): void =>
    task.run(() => start(new Date().toISOString().replace(/[-:]|\.\d+/g, "")));
  return (
    <section aria-label="Log">
      <Heading title="Log">
        <div class="actions">
          {task.busy && <span role="status">Exporting…</span>}
          <button
            type="button"
            title="The records that match this search, decrypted, as lines of JSON"
            disabled={task.busy}
            onClick={() =>
              runExport((timestamp) => downloadFile("readableCopy", readForm(), `sealpost-${timestamp}.jsonl`))
            }
          >
            Export matches
          </button>
          <button
            type="button"
            title="The whole log, encrypted and signed, for sp audit verify --file"
            disabled={task.busy}
            onClick={() => runExport((timestamp) => downloadFile("signedCopy", {}, `sealpost-${timestamp}.log`))}
          >
            Export signed log
          </button>
        </div>
      </Heading>
      <Alert failure={task.failure} />
      <SearchForm formRef={form} search={search} onSearch={runSearch} />
      <Chart key={`chart ${id}`} query={query} ready={renderedSearch === id} />
      <Records
        key={id}
        version={version}
        query={query}
        onShown={() => setRenderedSearch(id)}
        empty="A session's id and a name must be exact. Or widen the time."
      />
    </section>
  );
}
