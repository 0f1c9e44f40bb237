import { hashValue } from "../../crypto/digest.ts";
import type { ApprovalPrompt } from "../../protocol/views.ts";
import { quoteArgv } from "../../system/shell-quoting.ts";
import { formatCount } from "../../system/text.ts";
import type { CosignRequest } from "./cosign-requests.ts";

/** Requests that differ only in their host, id and times, with the prompt that decides them all. */
export interface CosignGroup {
  /** Unlike `prompt.id`, it stays the same when a request joins or leaves. */
  key: string;
  requests: CosignRequest[];
  prompt: ApprovalPrompt;
}

/** Returns the oldest group first. A host appears once in a group, so a repeated order needs an approval of its own. */
export function groupRequests(requests: CosignRequest[]): CosignGroup[] {
  const repeatCounts = new Map<string, number>();
  const oldestFirst = requests.toSorted((a, b) => a.order.issuedAt.localeCompare(b.order.issuedAt));
  const groups = Map.groupBy(oldestFirst, ({ order, requester, command, user }) => {
    const content = hashValue([
      requester,
      order.operation,
      order.params,
      order.approver,
      order.elevation,
      command,
      user,
    ]);
    const repeatCount = repeatCounts.get(content + order.reportKey) ?? 0;
    repeatCounts.set(content + order.reportKey, repeatCount + 1);
    return `${content} ${repeatCount}`;
  });
  return [...groups].map(([key, members]) => {
    const sorted = members.toSorted((a, b) => a.host.name.localeCompare(b.host.name));
    return { key, requests: sorted, prompt: buildPrompt(sorted) };
  });
}

/** Every field comes from the signed orders or the hosts' signed heartbeats, except the local connection names. */
function buildPrompt(requests: CosignRequest[]): ApprovalPrompt {
  const { order, requester, command, user } = requests[0] as CosignRequest;
  const digest = hashValue(["cosign", requests.map(({ subject }) => subject)]);
  const getEarliest = (field: "issuedAt" | "expiresAt"): string =>
    requests.map((request) => request.order[field]).sort()[0] ?? "";
  const params = Object.entries(order.params).map(([name, value]) => `${name}=${value}`);
  const orderLines = requests.map(({ host, order: { id } }) => `${host.hostName} (${host.name}), order ${id}`);
  return {
    // Derived from `digest`, so that `sp approve ID` cannot cover a host that joined after the id was shown.
    id: `c${digest.slice(0, 24)}`,
    // Every client re-authenticates the operator for this kind.
    kind: "elevation",
    digest,
    requester: { ...requester, approver: order.approver },
    grants: [],
    action: {
      name: order.operation,
      target: requests.length === 1 ? order.host : formatCount(requests.length, "host"),
      summary: quoteArgv([order.operation, ...params]),
      detail: quoteArgv(command),
      sections: [
        { label: "Hosts", kind: "list", items: [requests.map(({ host }) => host.hostName).join(", ")] },
        { label: "Orders", kind: "list", items: orderLines },
      ],
      notes: [`Runs as ${user}. An approval cannot be recalled.`],
    },
    elevation: order.elevation,
    evidence: [],
    created_at: getEarliest("issuedAt"),
    expires_at: getEarliest("expiresAt"),
  };
}

/** Returns the whole request on one line, with the digests that the cosignatures cover. */
export function formatGroup({ prompt, requests }: CosignGroup): string {
  const { requester, user } = requests[0] as CosignRequest;
  return [
    `prompt ${prompt.id} from ${requester.name} (${requester.key})`,
    `${prompt.action?.summary} runs ${prompt.action?.detail} as ${user}`,
    ...Object.entries(prompt.elevation ?? {}).map(([field, text]) => `${field}: ${text}`),
    ...requests.map(({ order }) => `${order.host} order ${order.id} ${order.digest}`),
  ].join("; ");
}
