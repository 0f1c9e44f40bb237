export type Field = [fieldNumber: number, value: bigint | Buffer];

/** Go truncates a larger field number to 32 bits, and would read it as another field. */
const MAX_TAG = 0xffff_ffffn;

/** Returns undefined unless `bytes` consists of varint and length-delimited fields. */
export function parseFields(bytes: Buffer): Field[] | undefined {
  let offset = 0;
  const readVarint = (): bigint | undefined => {
    for (let value = 0n, shift = 0n; shift < 70n && offset < bytes.length; shift += 7n) {
      const byte = bytes[offset++] as number;
      value |= BigInt(byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    return undefined;
  };
  const fields: Field[] = [];
  while (offset < bytes.length) {
    const [tag, value] = [readVarint(), readVarint()];
    if (tag === undefined || value === undefined || tag < 8n || tag > MAX_TAG) return undefined;
    const [fieldNumber, wireType] = [Number(tag >> 3n), tag & 7n];
    if (wireType === 0n) {
      fields.push([fieldNumber, value]);
    } else if (wireType === 2n && value <= bytes.length - offset) {
      fields.push([fieldNumber, bytes.subarray(offset, offset + Number(value))]);
      offset += Number(value);
    } else {
      return undefined;
    }
  }
  return fields;
}

export function listFieldValues(fields: Field[], expectedNumber: number): Field[1][] {
  return fields.flatMap(([fieldNumber, value]) => (fieldNumber === expectedNumber ? [value] : []));
}
