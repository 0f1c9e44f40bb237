// Garbage collection settings for a process that streams buffers. V8's defaults are tuned for computation.

/** Much larger than the bytes in flight at one time, which each collection has to copy. */
const COLLECTION_INTERVAL_BYTES = 16 * 1024 * 1024;
const V8_FLAGS = [
  "--expose-gc",
  // Buffers count against a limit that starts just above the live heap, and each breach costs a full collection.
  "--heap-growing-percent=300",
];

const MAX_BUFFER_BYTES = 32 * 1024 * 1024;

let gc: ((options: object) => void) | undefined;
/** Starts near the limit, so that the first collection, which sets `V8_FLAGS`, happens early. */
let bytesSinceCollection = COLLECTION_INTERVAL_BYTES - 256 * 1024;
let windowedBytesSinceCheck = 0;

/** Counts `byteCount` bytes of socket I/O. Buffers use almost no JavaScript heap, so V8 would let them accumulate. */
export function recordTransferredBytes(byteCount: number): void {
  bytesSinceCollection += byteCount;
  if (bytesSinceCollection < COLLECTION_INTERVAL_BYTES) return;
  bytesSinceCollection = 0;
  collectGarbage({ type: "minor" });
}

/**
 * `recordTransferredBytes` for a protocol with a large window. Its buffers outlive minor collections, and V8 would
 * retain 64 MB of them before a major one.
 */
export function recordWindowedBytes(byteCount: number): void {
  recordTransferredBytes(byteCount);
  windowedBytesSinceCheck += byteCount;
  if (windowedBytesSinceCheck < MAX_BUFFER_BYTES) return;
  windowedBytesSinceCheck = 0;
  if (process.getBuiltinModule("node:v8").getHeapStatistics().external_memory > MAX_BUFFER_BYTES)
    collectGarbage({ type: "major" });
}

/**
 * Sets `V8_FLAGS` on the first call, not at start-up: after any flag is set, Node compiles built-in modules from
 * source.
 */
export function collectGarbage(options: object): void {
  if (!gc) {
    process.getBuiltinModule("node:v8").setFlagsFromString(V8_FLAGS.join(" "));
    gc = process.getBuiltinModule("node:vm").runInNewContext("gc");
  }
  gc?.(options);
}
