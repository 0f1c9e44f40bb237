import type { JSX, RefObject } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { LogQuery } from "../../audit/reader.ts";
import { OUTCOMES } from "../../protocol/views.ts";
import { DAY_MS, HOUR_MS, MINUTE_MS } from "./format.ts";

const COMMON_ERROR_CODES = ["out_of_scope", "not_granted", "use_elevation", "revoked", "locked", "outcome_unknown"];
const CUSTOM_RANGE = "between";
const TIME_RANGES = [
  ["Any time", ""],
  ["Last 15 minutes", 15 * MINUTE_MS],
  ["Last hour", HOUR_MS],
  ["Last 24 hours", DAY_MS],
  ["Last 7 days", 7 * DAY_MS],
  ["Last 30 days", 30 * DAY_MS],
  ["Between…", CUSTOM_RANGE],
] as const;

/** The values of the form's fields, by name. */
type SearchFields = Record<string, string | undefined>;

export interface Search {
  id: string;
  fields: SearchFields;
  query: LogQuery;
  /** Whether it comes from the browser's history, so that the form must be filled from it. */
  isRestored?: boolean;
}

/** The searches of this page load. A history entry holds only an id, because browsers write history to disk. */
const fieldsBySearchId = new Map<string, SearchFields>();

/** Returns the search of the current history entry, and a function that runs the search in a form. */
export function useSearch(): [Search, (form: HTMLFormElement) => Search] {
  const restoreSearch = (): Search => ({
    ...createSearch(fieldsBySearchId.get(history.state) ?? {}),
    isRestored: true,
  });
  const [search, setSearch] = useState(restoreSearch);
  useEffect(() => {
    const abortController = new AbortController();
    addEventListener("popstate", () => setSearch(restoreSearch()), abortController);
    return () => abortController.abort();
  }, []);
  const runSearch = (form: HTMLFormElement): Search => {
    const entries = [...form.querySelectorAll<HTMLInputElement>("[name]")].map(({ name, value }) => [name, value]);
    const nextSearch = createSearch(Object.fromEntries(entries.filter(([, value]) => value !== "")));
    if (JSON.stringify(nextSearch.fields) !== JSON.stringify(fieldsBySearchId.get(history.state) ?? {})) {
      fieldsBySearchId.set(nextSearch.id, nextSearch.fields);
      history.pushState(nextSearch.id, "");
    }
    setSearch(nextSearch);
    return nextSearch;
  };
  return [search, runSearch];
}

interface Props {
  formRef: RefObject<HTMLFormElement | null>;
  search: Search;
  onSearch(form: HTMLFormElement): void;
}

/** Runs a search on submit and on each committed change, so that the results match the form. */
export function SearchForm({ formRef, search, onSearch }: Props): JSX.Element {
  useEffect(() => {
    if (!search.isRestored) return;
    for (const field of formRef.current?.querySelectorAll<HTMLInputElement>("[name]") ?? []) {
      field.value = search.fields[field.name] ?? "";
    }
  }, [search]);
  const handleSearch = (event: Event): void => {
    event.preventDefault();
    onSearch(event.currentTarget as HTMLFormElement);
  };
  return (
    <form
      ref={formRef}
      class="inline-form search"
      aria-label="Search the log"
      onSubmit={handleSearch}
      onChange={handleSearch}
    >
      <label>
        Session
        <input name="session" type="text" placeholder="Any id" spellcheck={false} autocomplete="off" />
      </label>
      <label>
        Name
        <input name="name" type="text" placeholder="Any name" spellcheck={false} autocomplete="off" />
      </label>
      <label>
        Outcome
        <select name="outcome">
          <option value="">Any outcome</option>
          {[...OUTCOMES, ...COMMON_ERROR_CODES].map((outcome) => (
            <option key={outcome}>{outcome}</option>
          ))}
        </select>
      </label>
      <label>
        Time
        <select name="span">
          {TIME_RANGES.map(([label, value]) => (
            <option key={label} value={value}>
              {label}
            </option>
          ))}
        </select>
      </label>
      {search.fields.span === CUSTOM_RANGE &&
        ["From", "To"].map((label) => (
          <label key={label}>
            {label}
            <input name={label} type="datetime-local" />
          </label>
        ))}
      <button type="submit" class="primary">
        Search
      </button>
    </form>
  );
}

function createSearch(fields: SearchFields): Search {
  return { id: crypto.randomUUID(), fields, query: buildQuery(fields) };
}

function buildQuery(fields: SearchFields): LogQuery {
  const getField = (name: string): string | undefined => fields[name]?.trim() || undefined;
  const query = { session: getField("session")?.toLowerCase(), name: getField("name"), outcome: getField("outcome") };
  const [span, from, to] = [getField("span"), getField("From"), getField("To")];
  if (span !== CUSTOM_RANGE) return { ...query, since: span ? Date.now() - Number(span) : undefined };
  // `from` and `to` are whole minutes in either order. The range includes all of the last minute.
  const [first, last] = from && to ? [from, to].sort() : [from, to];
  return {
    ...query,
    since: first ? Date.parse(first) : undefined,
    until: last ? Date.parse(last) + MINUTE_MS - 1 : undefined,
  };
}
