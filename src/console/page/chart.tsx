import type { JSX } from "preact";
import type { LogQuery } from "../../audit/reader.ts";
import { formatCount } from "../../system/text.ts";
import { callMethod } from "./api.ts";
import { Alert } from "./components.tsx";
import { formatTime } from "./format.ts";
import { useLoad } from "./hooks.ts";

const MIN_BAR_COUNT = 24;
const BAR = { step: 6, width: 4.5, height: 40 };
const SERIES = { calls: "Calls", refusals: "Refusals", approvals: "Approvals" } as const;

/**
 * Counts the records that match `query`, and draws one chart for each series, on separate scales so that 1,000 calls do
 * not hide 1 approval. Counting may read the whole log, so it starts only when `ready` is true.
 */
export function Chart({ query, ready }: { query: LogQuery; ready: boolean }): JSX.Element {
  const { value: activity, failure } = useLoad(
    async (signal) => (ready ? callMethod("activity", query, signal) : undefined),
    JSON.stringify([query, ready]),
  );
  if (failure) return <Alert failure={failure} />;
  const { buckets, start = 0, end = 0, bucketMs = 1, matchCount = 0 } = activity ?? {};
  const countLabel = `${formatCount(matchCount, "matching record")}, ${formatTime(start)} to ${formatTime(end)}`;
  const firstBucketIndex = Math.floor(start / bucketMs);
  const width = Math.max(MIN_BAR_COUNT, Math.floor(end / bucketMs) - firstBucketIndex + 1) * BAR.step;
  return (
    <div class="charts">
      <p class="muted">{activity ? countLabel : "Counting…"}</p>
      {(Object.keys(SERIES) as (keyof typeof SERIES)[]).map((series) => {
        const bars = buckets?.filter((bucket) => bucket[series] > 0) ?? [];
        const total = bars.reduce((sum, bucket) => sum + bucket[series], 0);
        const maxCount = Math.max(1, ...bars.map((bucket) => bucket[series]));
        return (
          <figure key={series} class={`panel chart ${series}`}>
            <figcaption>
              <strong>{buckets ? total.toLocaleString("en") : "…"}</strong> {SERIES[series]}
            </figcaption>
            <svg viewBox={`0 0 ${width} ${BAR.height}`} preserveAspectRatio="none" role="img">
              <title>{`${SERIES[series]} over time`}</title>
              {bars.map((bucket) => {
                const height = Math.max(2, (bucket[series] / maxCount) * BAR.height);
                const x = (bucket.time / bucketMs - firstBucketIndex) * BAR.step;
                return (
                  <rect key={bucket.time} x={x} y={BAR.height - height} width={BAR.width} height={height}>
                    <title>{`${bucket[series]} from ${formatTime(bucket.time)}`}</title>
                  </rect>
                );
              })}
            </svg>
          </figure>
        );
      })}
    </div>
  );
}
