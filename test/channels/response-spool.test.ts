import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test, vi } from "vitest";
import { RESPONSE_SPOOL_LIMITS, ResponseSpool } from "../../src/channels/http/response-spool.ts";
import { SpoolFile } from "../../src/system/spool-file.ts";

// The same limits at a smaller scale, so that no test writes gigabytes.
Object.assign(RESPONSE_SPOOL_LIMITS, { memory: 10, response: 100, total: 150 });
const directory = mkdtempDisposableSync(join(tmpdir(), "spool-"));
afterAll(() => directory.remove());

function expectAppendError(spool, byteCount, code) {
  expect(() => spool.appendChunk(Buffer.alloc(byteCount))).toThrow(expect.objectContaining({ code }));
}

test("encrypts the bytes beyond the memory limit, and reads the body back unchanged", () => {
  using appendToFile = vi.spyOn(SpoolFile.prototype, "appendChunk");
  using spool = new ResponseSpool(directory.path);
  for (const text of ["0123456789", "a confidential value"]) spool.appendChunk(Buffer.from(text));
  const writtenChunks = appendToFile.mock.calls.map(([chunk]) => chunk);
  expect(writtenChunks.map(({ length }) => length)).toEqual([20]);
  expect(writtenChunks[0].includes("confidential")).toBe(false);
  expect(Buffer.concat([...spool.readChunks()]).toString()).toBe("0123456789a confidential value");
});

test("rejects the first byte beyond the limit of one response with too_large", () => {
  using spool = new ResponseSpool(directory.path);
  spool.appendChunk(Buffer.alloc(100));
  expectAppendError(spool, 1, "too_large");
});

test("rejects the first byte beyond the total limit with busy, until a spool is disposed", () => {
  using spool = new ResponseSpool(directory.path);
  spool.appendChunk(Buffer.alloc(100));
  {
    using rejectedSpool = new ResponseSpool(directory.path);
    rejectedSpool.appendChunk(Buffer.alloc(50));
    expectAppendError(rejectedSpool, 1, "busy");
  }
  using laterSpool = new ResponseSpool(directory.path);
  expect(() => laterSpool.appendChunk(Buffer.alloc(50))).not.toThrow();
});

test("reports a directory that cannot be written as too_large", () => {
  using spool = new ResponseSpool(join(import.meta.filename, "not-a-directory"));
  expectAppendError(spool, 11, "too_large");
});
