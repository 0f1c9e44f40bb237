// Each host of a fleet call has a request id of its own, for its audit records and its order.

export function createMemberRequestId(requestId: string, memberIndex: number): string {
  return `${requestId}-${memberIndex + 1}`;
}

/** Returns the id of the fleet call that `id` is a part of, or any other `id` unchanged. */
export function getFleetRequestId(id: string): string {
  return id.replace(/(?<=^r[0-9a-f]{16})-\d+$/, "");
}
