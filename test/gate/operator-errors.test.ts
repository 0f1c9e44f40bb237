import { expect, onTestFinished, test, vi } from "vitest";
import { ERROR_RECORD_LIMITS, OperatorErrorRecorder } from "../../src/daemon/operator/error-recorder.ts";

test("records only the count of the operator errors that exceed a window's limit", () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const { recordCount, windowMs } = ERROR_RECORD_LIMITS;
  const records = [];
  const recorder = new OperatorErrorRecorder({ append: (record) => records.push(record) });
  for (let index = 0; index < recordCount + 500; index++) recorder.recordError("unlock", "TypeError");
  expect(records).toHaveLength(recordCount);
  vi.advanceTimersByTime(windowMs);
  recorder.recordError("status", "RangeError");
  expect(records.slice(recordCount)).toMatchObject([
    { detail: expect.stringMatching(/^500 more errors/) },
    { name: "status", detail: "RangeError" },
  ]);
});
