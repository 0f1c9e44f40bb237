import type { FollowUpInput, WindowPolicy, WindowScope } from "../../channel-api/approval.ts";

/** The role of one request in a logical action that takes several. It can be a first step, a later one, or either. */
export interface LogicalActionSteps {
  /** What a rule window keeps, if the request can be the first step. */
  start?: Pick<WindowScope, "key" | "description">;
  unseenInput?: FollowUpInput;
  followUp?: WindowPolicy["followUp"];
}

/** Returns the parameter names of `url`, sorted and joined by `&`, without the `x-id` that some AWS SDKs add. */
export function getQueryShape(url: URL): string {
  return [...url.searchParams.keys()]
    .filter((name) => name !== "x-id")
    .sort()
    .join("&");
}
