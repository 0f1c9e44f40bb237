import type { HeaderField } from "../protocol/call.ts";
import type { HeadMessage } from "../protocol/messages.ts";
import { isValidatorHeader } from "../protocol/validator-headers.ts";
import type { Redactor } from "../redact/redactor.ts";

/** Masks the status text and headers of `head`, whose strings hold one byte per character. `count` is the number of masks. */
export function maskHead(redactor: Redactor, head: HeadMessage): { head: HeadMessage; count: number } {
  const { headers, fields, statusText } = head;
  let allText = `${statusText ?? ""} \n`;
  for (const name in headers) allText += `${name} ${headers[name]} \n`;
  for (const [name] of fields ?? []) allText += `${name} \n`;
  const { count } = maskBytes(redactor, allText);
  if (count === 0) return { head, count };

  const maskValue = (value: string): string => maskBytes(redactor, value).text;
  const maskName = (name: string): string => maskValue(name).replace(/[[\]]/g, "*");
  // Servers change the letter case of names, so a name is searched both as sent and in lower case.
  const maskedNames = new Map<string, string>();
  for (const name of [...Object.keys(headers), ...(fields ?? []).map(([fieldName]) => fieldName)]) {
    const maskedName = maskName(name);
    if (maskedName !== name) maskedNames.set(name.toLowerCase(), maskedName.toLowerCase());
  }
  const maskField = ([name, value]: HeaderField): HeaderField => [
    maskedNames.get(name.toLowerCase()) ?? name,
    maskValue(value),
  ];
  const maskedHead = {
    ...head,
    headers: Object.fromEntries(Object.entries(headers).map(maskField)),
    fields: fields?.map(maskField),
    statusText: statusText && maskValue(statusText),
  };
  return { head: maskedHead, count };
}

/** Returns `head` without the headers that identify the body's original bytes. */
export function removeValidators(head: HeadMessage): HeadMessage {
  const isRetained = ([name]: HeaderField): boolean => !isValidatorHeader(name.toLowerCase());
  const headers = Object.fromEntries(Object.entries(head.headers).filter(isRetained));
  return { ...head, headers, fields: head.fields?.filter(isRetained) };
}

function maskBytes(redactor: Redactor, text: string): { text: string; count: number } {
  const stream = redactor.createStream();
  const masked = stream.end(Buffer.from(text, "latin1"));
  return { text: stream.count === 0 ? text : masked.toString("latin1"), count: stream.count };
}
