import { formatList } from "../../catalog/messages.ts";
import type { CallRouter } from "../../channel-api/channel.ts";
import { SealpostError } from "../../errors/errors.ts";
import { classifyRequest, getKubernetesEndpoint, isInKubernetesScope } from "./kubernetes/plan.ts";
import { createOutOfScopeError, findAdmittingRule } from "./plan.ts";
import { parseRequest } from "./request.ts";
import type { HttpCall, HttpConnection } from "./types.ts";

/** Routes a proxied request, whose `path` is a full URL: by origin, and then by rule. */
export const urlRouter: CallRouter<HttpConnection, HttpCall> = {
  selectConnection(candidates, call, body) {
    const request = parseRequest(call);
    const sameOrigin = candidates.filter(({ endpoints }) => endpoints.some(({ origin }) => origin === request.origin));
    const isAdmittedBy = (connection: HttpConnection, access: "authenticated" | "anonymous"): boolean => {
      const cluster = getKubernetesEndpoint(connection);
      if (!cluster) return findAdmittingRule(connection, request, body, access) !== undefined;
      return access === "authenticated" && isInKubernetesScope(connection, cluster, request);
    };
    const matches =
      sameOrigin.length === 1
        ? sameOrigin
        : sameOrigin.filter((connection) => isAdmittedBy(connection, "authenticated"));
    // Anonymous requests carry no credential, so it does not matter which of several connections sends one.
    const match = matches[0] ?? sameOrigin.find((connection) => isAdmittedBy(connection, "anonymous"));
    if (!match) throw createOutOfScopeError(sameOrigin, request);
    if (matches.length <= 1) return match;
    // Every connection to a cluster admits discovery, and kubectl sends it before each command.
    const cluster = getKubernetesEndpoint(match);
    if (cluster && request.method === "GET" && classifyRequest(match, cluster, request) === "discovery") return match;
    throw new SealpostError(
      "out_of_scope",
      `The request matches several connections: ${formatList(matches.map(({ name }) => name))}.`,
      "Name only one of them in --with, or narrow their rules.",
    );
  },
  matchesTarget: ({ endpoints }, { path }) => endpoints.some(({ origin }) => path.startsWith(`${origin}/`)),
};
