// Decodes the Kubernetes protobuf envelope for a prompt. Only the schema decides whether bytes are a message or a string.
import { isUtf8 } from "node:buffer";
import type { Body } from "../../../protocol/action.ts";
import type { Section } from "../../../protocol/sections.ts";
import { type Field, listFieldValues, parseFields } from "./protobuf-fields.ts";
import schemaTexts from "./schemas.json" with { type: "json" };

interface FieldSchema {
  /** Ends in `[]` if the field is repeated. */
  name: string;
  /** A key of schemas.json, `bool`, `int32` or `int64`. "" for a string or bytes. */
  type: string;
}
type MessageSchema = Map<number, FieldSchema>;

const MAGIC = Buffer.from("k8s\0");
const MAX_DECODED_BYTES = 256 * 1024;

const schemaCache = new Map<string, MessageSchema>();

/** Returns the decoded object, or undefined if `body` is not a Kubernetes protobuf envelope. */
export function describeProtobuf(body: Body | undefined): Section[] | undefined {
  if (!body?.head.subarray(0, MAGIC.length).equals(MAGIC)) return undefined;
  const lines = body.size <= MAX_DECODED_BYTES && formatEnvelope(body.read(0, body.size).subarray(MAGIC.length));
  const text = lines ? lines.join("\n") : "NOT DECODED: the protobuf is malformed, over 256 KiB or of an unknown kind.";
  return [{ label: "Object", kind: "text", text }];
}

function formatEnvelope(envelope: Buffer): string[] | undefined {
  const [typeMeta, object] = parsePair(envelope);
  const [apiVersion, kind] = parsePair(typeMeta).map((value) => value?.toString());
  const [, group = "core", version] = /^(?:([a-z]+)[a-z0-9.]*\/)?(v\w+)$/.exec(apiVersion ?? "") ?? [];
  const schema = getSchema(kind === "DeleteOptions" ? "meta.v1.DeleteOptions" : `${group}.${version}.${kind}`);
  const fields = object && parseFields(object);
  return version && schema && fields ? [`${apiVersion} ${kind}`, ...formatMessage(fields, schema, "")] : undefined;
}

/** Returns fields 1 and 2 of `message`, each only if it occurs once and is length-delimited. */
function parsePair(message: Buffer | undefined): (Buffer | undefined)[] {
  const fields = (message && parseFields(message)) ?? [];
  return [1, 2].map((fieldNumber) => {
    const [value, duplicate] = listFieldValues(fields, fieldNumber);
    return Buffer.isBuffer(value) && duplicate === undefined ? value : undefined;
  });
}

/** Returns a `path: value` line for each field, except the empty strings that Go writes for unset ones. */
function formatMessage(fields: Field[], schema: MessageSchema, prefix: string): string[] {
  const counts = new Map<number, number>();
  return fields.flatMap(([fieldNumber, value]) => {
    const { name, type } = schema.get(fieldNumber) ?? { name: `(field ${fieldNumber})`, type: "" };
    const index = counts.get(fieldNumber) ?? 0;
    counts.set(fieldNumber, index + 1);
    const isRepeated = name.endsWith("[]");
    // A later occurrence replaces an earlier one, or is merged into it.
    const path = prefix + (isRepeated ? name.replace("[]", `[${index}]`) : name + (index > 0 ? " (DUPLICATE)" : ""));
    if (typeof value === "bigint") return `${path}: ${formatInteger(value, type)}`;
    const childSchema = getSchema(type);
    const children = childSchema && parseFields(value);
    if (!children) return value.length > 0 || isRepeated || index > 0 ? `${path}: ${formatBytes(value)}` : [];
    const [key, entryValue] = type.endsWith("Entry") && children.length === 2 ? parsePair(value) : [];
    if (key && entryValue && childSchema.get(2)?.type === "") {
      return `${prefix}${name.replace("[]", "")}[${formatBytes(key)}]: ${formatBytes(entryValue)}`;
    }
    const lines = formatMessage(children, childSchema, `${path}.`);
    return lines.length > 0 ? lines : `${path}: {}`;
  });
}

function formatInteger(value: bigint, type: string): string {
  const integer = BigInt.asIntN(type === "int32" ? 32 : 64, value);
  return String(type === "bool" ? integer !== 0n : integer);
}

function formatBytes(bytes: Buffer): string {
  return JSON.stringify(bytes.toString(isUtf8(bytes) ? "utf8" : "latin1"));
}

/** scripts/generate-kubernetes-schemas.ts writes each message as `NUMBER NAME TYPE,…`. No message contains itself. */
function getSchema(type: string): MessageSchema | undefined {
  if (!Object.hasOwn(schemaTexts, type)) return undefined;
  return schemaCache.getOrInsertComputed(type, () => {
    const fields = schemaTexts[type as keyof typeof schemaTexts].split(",").map((field) => field.split(" "));
    return new Map(fields.map(([fieldNumber, name = "", type = ""]) => [Number(fieldNumber), { name, type }]));
  });
}
