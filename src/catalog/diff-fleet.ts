// Merges the diff sentences of a fleet's members, so that a change to 200 hosts takes as many lines as a change to one.
import type { CatalogDiff } from "../channel-api/types.ts";
import { formatCount, formatHostCount } from "../system/text.ts";
import type { Connection } from "./types.ts";

/** A fleet of at most this size is reported member by member. */
export const MAX_UNSUMMARIZED_MEMBERS = 3;
const NAME_PLACEHOLDER = "{host}";

/** From a member's name, without that of its fleet, to a value. */
type ByMember<T> = [hostName: string, value: T][];

/**
 * Appends to `diff` each distinct sentence of `memberDiffs` once, with a pattern that names its hosts. `memberNames` are
 * all hosts of `fleet`. A sentence that is true of one host only is unchanged, so that an exception stands out.
 */
export function mergeMemberDiffs(
  fleet: string,
  memberNames: string[],
  memberDiffs: ByMember<CatalogDiff>,
  diff: CatalogDiff,
): void {
  for (const kind of ["widens", "narrows", "removes", "notes"] as const) {
    const sentences = memberDiffs.flatMap(([hostName, memberDiff]) =>
      memberDiff[kind].map((sentence): [string, string] => [hostName, sentence]),
    );
    for (const { text, hostNames } of groupTexts(sentences)) {
      const subject = `${fleet}/${formatPattern(hostNames, memberNames)} (${formatHostCount(hostNames.length)})`;
      diff[kind].push(text.replace(`${fleet}/${NAME_PLACEHOLDER}`, subject));
    }
  }
}

/** Returns one sentence that names each new member of `fleet` with its target. */
export function describeNewMembers(fleet: string, { channel, purpose }: Connection, targets: ByMember<string>): string {
  const clauses = groupTexts(targets).map(({ text, hostNames }) => `${hostNames.join(", ")} at ${text}`);
  return `${fleet} has ${formatCount(targets.length, `new ${channel} connection`)}: ${purpose}. Hosts: ${clauses.join("; ")}.`;
}

/** Returns a new `member` without the address that `describeNewMembers` shows, and without the value of its pinned key. */
export function omitHostIdentity(member: Connection): Connection {
  const pinnedKeyField = "hostKey" in member ? "hostKey" : "reportKey";
  const omitted = { host: undefined, port: undefined, hostName: undefined, [pinnedKeyField]: "(pinned)" };
  return { ...member, ...omitted } as unknown as Connection;
}

/** Groups texts that are equal apart from their own host's name. */
function groupTexts(texts: ByMember<string>): { text: string; hostNames: string[] }[] {
  const groups = Map.groupBy(texts, ([hostName, text]) => replaceName(text, hostName));
  return [...groups].map(([template, group]) => ({
    text: group.length === 1 ? (group[0]?.[1] as string) : template,
    hostNames: group.map(([hostName]) => hostName),
  }));
}

function replaceName(text: string, hostName: string): string {
  return text.replace(new RegExp(`(?<![A-Za-z\\d])${RegExp.escape(hostName)}(?![A-Za-z\\d])`, "g"), NAME_PLACEHOLDER);
}

/** Returns the shorter of the list of `hostNames` and the exclusion of the other `memberNames`. */
function formatPattern(hostNames: string[], memberNames: string[]): string {
  const otherNames = [...new Set(memberNames).difference(new Set(hostNames))];
  return (otherNames.length < hostNames.length ? ["*", ...otherNames.map((name) => `!${name}`)] : hostNames).join(",");
}
