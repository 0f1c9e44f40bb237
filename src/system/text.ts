const INVISIBLE_CHARACTER = /[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800]|[^\P{Zs} ]/gu;

/**
 * Returns untrusted `text` as one line, with control, bidirectional and zero-width characters written as `<U+XXXX>`.
 */
export function escapeInvisible(text: string): string {
  return text.replace(INVISIBLE_CHARACTER, (character) => {
    const codePoint = character.codePointAt(0) ?? 0;
    return `<U+${codePoint.toString(16).toUpperCase().padStart(4, "0")}>`;
  });
}

/** Local time, such as 14:05:09. */
export function formatTimeOfDay(time: number | string): string {
  return new Date(time).toTimeString().slice(0, 8);
}

export function formatCount(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatHostCount(count: number): string {
  return formatCount(count, "host");
}
