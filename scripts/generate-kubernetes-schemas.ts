// Usage: node scripts/generate-kubernetes-schemas.ts KUBECTL
// Writes the field names and types of the stable Kubernetes APIs, from the gzipped protobuf descriptors in a kubectl binary.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { inflateRawSync } from "node:zlib";
import { listFieldValues, parseFields } from "../src/channels/http/kubernetes/protobuf-fields.ts";

const OUTPUT_PATH = join(import.meta.dirname, "../src/channels/http/kubernetes/schemas.json");
const GZIP_HEADER = Buffer.from("1f8b08000000000002ff", "hex");
/** From descriptor.proto. */
const [REPEATED_LABEL, SCALAR_TYPES] = [3n, { 3: "int64", 5: "int32", 8: "bool" }];

const listChildren = (fields, fieldNumber) => listFieldValues(fields, fieldNumber).map(parseFields);
const getValue = (fields, fieldNumber) => listFieldValues(fields, fieldNumber)[0];
/** Converts `k8s.io.api.core.v1.Pod` to `core.v1.Pod`. */
const shortenName = (name) =>
  name.replace(/^\.?k8s\.io\.(api|apimachinery\.pkg\.\w+(?=\.(meta|resource|intstr)))\./, "");

function* listFileDescriptors(binary) {
  for (let offset = binary.indexOf(GZIP_HEADER); offset >= 0; offset = binary.indexOf(GZIP_HEADER, offset + 1)) {
    try {
      yield parseFields(inflateRawSync(binary.subarray(offset + GZIP_HEADER.length))) ?? [];
    } catch {
      // The bytes only resemble a gzip header.
    }
  }
}

/** Adds `message` and its nested types to `schemas`. */
function addMessage(schemas, scope, message) {
  const name = `${scope}.${getValue(message, 1)}`;
  const fields = listChildren(message, 2).map((field) => {
    const type = shortenName(String(getValue(field, 6) ?? SCALAR_TYPES[getValue(field, 5)] ?? ""));
    const suffix = getValue(field, 4) === REPEATED_LABEL ? "[]" : "";
    return `${getValue(field, 3)} ${getValue(field, 1)}${suffix} ${type}`.trim();
  });
  schemas[shortenName(name)] = fields.join(",");
  for (const nested of listChildren(message, 3)) addMessage(schemas, name, nested);
}

const schemas = {};
for (const file of listFileDescriptors(readFileSync(process.argv[2]))) {
  const packageName = String(getValue(file, 2));
  if (!/^k8s\.io\.(api\.\w+\.v\d+|apimachinery\..*\.(meta\.v1|resource|intstr))$/.test(packageName)) continue;
  for (const message of listChildren(file, 4)) addMessage(schemas, packageName, message);
}
// A list is never sent in a request.
const entries = Object.entries(schemas).filter(
  ([, fields]) => !fields.startsWith("1 metadata meta.v1.ListMeta,2 items"),
);
if (entries.length === 0) throw new Error(`${process.argv[2]} contains no descriptor. Use kubectl 1.34.`);
writeFileSync(OUTPUT_PATH, `${JSON.stringify(Object.fromEntries(entries.sort()), null, 2)}\n`);
