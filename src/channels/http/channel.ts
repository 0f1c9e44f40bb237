import type { CallKind, Channel } from "../../channel-api/channel.ts";
import { getDenialTarget, getWindowPolicy } from "./approval.ts";
import { applyActionRules } from "./aws-action-rules.ts";
import { createBodyDecoder } from "./body-decoder.ts";
import { buildConnections, listReferencedFiles } from "./build.ts";
import { refuseCredentialMinting } from "./credential-minting.ts";
import { listCredentialUses } from "./credential-uses.ts";
import { diffConnection } from "./kubernetes/diff.ts";
import { getKubernetesEndpoint, planKubernetes } from "./kubernetes/plan.ts";
import { notificationKind } from "./notifications/kind.ts";
import { requestOperation } from "./operation.ts";
import { planHttp } from "./plan.ts";
import { parseRequest } from "./request.ts";
import { urlRouter } from "./router.ts";
import { callSchema, connectionShape, type HttpInput } from "./schema.ts";
import { listSecretBindings } from "./secret-bindings.ts";
import { suggestRule } from "./suggest.ts";
import { httpTool } from "./tool.ts";
import type { HttpAction, HttpCall, HttpConnection } from "./types.ts";
import { describeAction, describeScope } from "./view.ts";
import { listWarnings } from "./warnings.ts";

const requestCall: CallKind<HttpConnection, HttpAction, HttpCall> = {
  schema: callSchema,
  router: urlRouter,
  planCall(connection, call, body) {
    const cluster = getKubernetesEndpoint(connection);
    if (cluster) return planKubernetes(connection, cluster, parseRequest(call), body);
    const admitted = planHttp(connection, parseRequest(call), body);
    refuseCredentialMinting(connection, admitted.action);
    return applyActionRules(connection, admitted);
  },
  summarizeCall: ({ method, path }) => `${method} ${path}`,
  createBodyDecoder,
};

/** Requests to an HTTP API. */
export const httpChannel: Channel<HttpConnection, HttpAction, HttpInput> & {
  notificationKind: typeof notificationKind;
} = {
  name: "http",
  usage: "http_request or sp http",
  toolNames: [httpTool.listing.name],
  connectionShape,
  callKinds: [requestCall],
  operationKind: requestOperation,
  notificationKind,
  jumpHostKind: null,
  usesHostKeys: false,
  waitsFor: "execution",
  listReferencedFiles,
  buildConnections,
  listSecretBindings,
  describeScope,
  diffConfig: diffConnection,
  listCredentialUses,
  listWarnings,
  suggestRule,
  describeAction,
  getActionDigestInput: (action) => ({ ...action, body: action.body?.digest }),
  isReadOnly: ({ method, hasEffect }) => !hasEffect && (method === "GET" || method === "HEAD"),
  getWindowPolicy,
  getDenialTarget,
  loadExecutor: async (environment) => (await import("./executor.ts")).createExecutor(environment),
};
