/** A rule's sequence of literals and `*` wildcards, with an optional trailing `**`. */
export interface Pattern {
  /** `null` stands for `*`. */
  parts: (string | null)[];
  /** Ends in `**`, which matches any number of further items, or none. */
  open: boolean;
}

/** Returns whether `items` match `pattern`. `*` matches an item only if `matchesWildcard` accepts it. */
export function matchesPattern(pattern: Pattern, items: string[], matchesWildcard: (item: string) => boolean): boolean {
  const { parts, open } = pattern;
  if (open ? items.length < parts.length : items.length !== parts.length) return false;
  return parts.every((part, index) => (part === null ? matchesWildcard(items[index] ?? "") : part === items[index]));
}

/** Returns whether some sequence matches both `a` and `b`. */
export function overlapsPattern(a: Pattern, b: Pattern): boolean {
  const [shorter, longer] = a.parts.length <= b.parts.length ? [a, b] : [b, a];
  if (shorter.parts.length < longer.parts.length && !shorter.open) return false;
  return shorter.parts.every(
    (part, index) => part === null || longer.parts[index] === null || part === longer.parts[index],
  );
}

/** Whether everything that matches `inner` matches `outer` too. */
export function includesPattern(outer: Pattern, inner: Pattern): boolean {
  const hasCompatibleLength = outer.open
    ? inner.parts.length >= outer.parts.length
    : !inner.open && inner.parts.length === outer.parts.length;
  return hasCompatibleLength && outer.parts.every((part, index) => part === null || part === inner.parts[index]);
}
