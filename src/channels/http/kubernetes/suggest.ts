import type { RecordedCall, SuggestedRule } from "../../../channel-api/suggestion.ts";
import { parseRequest } from "../request.ts";
import type { Endpoint, HttpCall, HttpConnection } from "../types.ts";
import { classifyRequest } from "./plan.ts";
import { formatRequestAsRule, READ_VERBS } from "./request-info.ts";
import { compileKubernetesRule, requiresNamedResource, restrictsRequest } from "./rules.ts";

/** Suggests the narrowest rule that admits `call`. What `*` excludes is never suggested. */
export function suggestKubernetesRule(
  connection: HttpConnection,
  endpoint: Endpoint,
  call: HttpCall,
  parseRecordedCall: (recorded: RecordedCall) => HttpCall,
): SuggestedRule | undefined {
  const target = classifyRequest(connection, endpoint, parseRequest(call));
  if (typeof target !== "object" || requiresNamedResource(target)) return undefined;
  const rule = compileKubernetesRule(formatRequestAsRule(target));
  const list = READ_VERBS.includes(target.verb) ? "allow" : "ask";
  return {
    call,
    path: ["http", 0],
    list,
    rule: rule.text,
    currentRules: endpoint[list],
    matchesCall(recorded) {
      const other = classifyRequest(connection, endpoint, parseRequest(parseRecordedCall(recorded)));
      return typeof other === "object" && restrictsRequest(rule, other);
    },
  };
}
