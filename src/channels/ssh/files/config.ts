import { buildRules } from "../../../catalog/build-fields.ts";
import { diffRules, type GetOverlap } from "../../../catalog/diff-fields.ts";
import { includesPattern, overlapsPattern } from "../../../catalog/pattern.ts";
import type { CatalogLocation } from "../../../channel-api/location.ts";
import type { CatalogDiff, Scope } from "../../../channel-api/types.ts";
import type { MemberInput } from "../schema.ts";
import type { SshConnection } from "../types.ts";
import { compileFileRule, foldCase } from "./rules.ts";

type FilesInput = MemberInput["files"];

/** A member's `files` replaces the fleet's, except that the fleet's `deny` rules remain. */
export function inheritFileDenyRules(member: FilesInput, fleet: FilesInput): FilesInput {
  return member === fleet ? member : { ...member, deny: [...(member?.deny ?? []), ...(fleet?.deny ?? [])] };
}

/** Returns no key if there is no rule, so that the digest of a connection without `files` does not depend on it. */
export function buildFileRules({ files, user }: MemberInput, location: CatalogLocation): { files?: Scope } {
  const buildList = (list: keyof Scope): string[] =>
    buildRules(files?.[list], (rule) => compileFileRule(rule).text, location.getChild("files", list));
  const [allow, ask, deny] = [buildList("allow"), buildList("ask"), buildList("deny")];
  if (allow.length + ask.length + deny.length === 0) return {};
  if (user === "root" && allow.length + ask.length > 0) {
    location.getChild("user").addError("root takes no file rules. Use another account.");
  }
  return { files: { allow, ask, ...(deny.length > 0 && { deny }) } };
}

export function diffFileRules(before: SshConnection | undefined, after: SshConnection, diff: CatalogDiff): void {
  diffRules(`${after.name} (files)`, before?.files, after.files ?? { allow: [], ask: [] }, getRuleOverlap, diff);
}

function getRuleOverlap(allowRule: string, askRule: string): ReturnType<GetOverlap> {
  if (includesPattern(compileFileRule(allowRule), compileFileRule(askRule))) return "all";
  return overlapsPattern(compileFileRule(foldCase(allowRule)), compileFileRule(foldCase(askRule))) ? "some" : "none";
}
