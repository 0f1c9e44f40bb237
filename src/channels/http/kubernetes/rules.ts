import type { GetOverlap } from "../../../catalog/diff-fields.ts";
import { createInvalidRequestError } from "../../../errors/errors.ts";
import { CONNECT_VERBS, READ_VERBS, type ResourceRequest } from "./request-info.ts";

interface ResourcePattern {
  /** A plural name, or `*`. */
  resource: string;
  /** Undefined for every group. */
  group?: string;
  subresource: string;
}

export interface KubernetesRule {
  text: string;
  verbs: string[];
  resources: ResourcePattern[];
  /** Undefined for every namespace and for cluster-scoped resources. */
  namespaces?: string[];
}

const VERBS = [...READ_VERBS, "create", "update", "patch", "delete", "deletecollection", ...CONNECT_VERBS, "*"];
const RULE = /^(\S+) (\S+)(?: in (\S+))?$/;
const RESOURCE = /^(?:\*|([a-z][a-z0-9-]*)(?:\.([a-z0-9][a-z0-9.-]*))?(?:\/([a-z][a-z0-9-]*))?)$/;
const BUILT_IN_GROUP = /^[a-z]+$|\.k8s\.io$/;
const ALIAS_ENDING_IN_S = /^(cs|ds|ns|rs|sts|ingress|ipaddress|componentstatus|\w+class)$/;
const VERSION_PREFIX = /^v\d+((alpha|beta)\d+)?(\.|$)/;
const NAMESPACE = /^[a-z0-9][a-z0-9-]*$/;
/** Any other subresource may return a credential or run a program, as `token` and `ephemeralcontainers` do. */
const WILDCARD_SUBRESOURCES = ["", "status", "scale", "log", "eviction", "resize"];
/** The verbs that have the effect of a key, so that `ask` and `deny` rules for the key also apply to them. */
const EQUIVALENT_VERBS: Record<string, string[]> = {
  get: ["list", "watch"],
  list: ["watch"],
  update: ["patch"],
  patch: ["update"],
  delete: ["deletecollection"],
  exec: ["attach"],
};

/** Compiles `VERBS RESOURCES [in NAMESPACES]`, in which each part is a comma-separated list. */
export function compileKubernetesRule(input: string): KubernetesRule {
  const text = input.trim().toLowerCase().replace(/\s+/g, " ").replace(/ ?, ?/g, ",");
  const [, verbList, resourceList, namespaceList] = RULE.exec(text) ?? [];
  if (!verbList || !resourceList || resourceList.startsWith("/")) {
    throw createInvalidRequestError(
      "A Kubernetes rule is VERBS RESOURCES [in NAMESPACES].",
      'Write it like "get,list pods in staging".',
    );
  }
  const verbs = verbList.split(",");
  if (verbs.some((verb) => !VERBS.includes(verb))) {
    throw createInvalidRequestError("One of the rule's verbs is unknown.", `Use ${VERBS.join(", ")}.`);
  }
  const resources = resourceList.split(",").map(parseResourcePattern);
  if (verbs.some((verb) => CONNECT_VERBS.includes(verb)) && resources.some(({ resource }) => resource === "*")) {
    throw createInvalidRequestError(`* never matches ${CONNECT_VERBS.join(", ")}.`, 'Write it like "exec pods".');
  }
  const namespaces = namespaceList?.split(",");
  if (namespaces?.some((namespace) => !NAMESPACE.test(namespace))) {
    throw createInvalidRequestError("A namespace is not a DNS label.", 'List each one, or omit "in" for all.');
  }
  return { text, verbs, resources, namespaces };
}

function parseResourcePattern(text: string): ResourcePattern {
  const match = RESOURCE.exec(text);
  if (!match) {
    throw createInvalidRequestError("A resource is malformed.", "Write it like pods, pods/log, deployments.apps or *.");
  }
  const [, resource = "*", group, subresource = ""] = match;
  if (CONNECT_VERBS.includes(subresource)) {
    throw createInvalidRequestError(`${subresource} is a verb.`, `Write "${subresource} ${resource}".`);
  }
  // A deny or ask rule with such a name would match nothing.
  const isCustom = group !== undefined && !BUILT_IN_GROUP.test(group);
  if (resource !== "*" && !isCustom && (!resource.endsWith("s") || ALIAS_ENDING_IN_S.test(resource))) {
    const hint = "Use the NAME column of kubectl api-resources. Add the group if a plural does not end in s.";
    throw createInvalidRequestError(`${resource} is a singular or short name.`, hint);
  }
  if (VERSION_PREFIX.test(group ?? "")) {
    throw createInvalidRequestError(`${text} names a version.`, "Write it like deployments.apps.");
  }
  return { resource, group, subresource };
}

/** Whether `rule` brings `request` into scope. */
export function admitsRequest({ verbs, resources, namespaces }: KubernetesRule, request: ResourceRequest): boolean {
  return (
    (verbs.includes(request.verb) || (verbs.includes("*") && !CONNECT_VERBS.includes(request.verb))) &&
    (namespaces?.includes(request.namespace) ?? true) &&
    resources.some((pattern) =>
      pattern.resource === "*"
        ? !requiresNamedResource(request)
        : matchesResource(pattern, request) && pattern.subresource === request.subresource,
    )
  );
}

/** Whether `rule`, as an `ask` or `deny` rule, applies to a `request` that is in scope. Wider than `admitsRequest`. */
export function restrictsRequest({ verbs, resources, namespaces }: KubernetesRule, request: ResourceRequest): boolean {
  // A list across all namespaces returns the objects of each.
  const spansNamespaces = request.namespace === "" && (request.verb === "list" || request.verb === "watch");
  return (
    verbs.some((verb) => restrictsVerb(verb, request.verb)) &&
    (spansNamespaces || (namespaces?.includes(request.namespace) ?? true)) &&
    resources.some(
      (pattern) =>
        pattern.resource === "*" ||
        (matchesResource(pattern, request) && ["", request.subresource].includes(pattern.subresource)),
    )
  );
}

/** Whether the resource `*` excludes `request`. */
export function requiresNamedResource({ verb, resource, subresource }: ResourceRequest): boolean {
  return (
    resource === "secrets" ||
    CONNECT_VERBS.includes(verb) ||
    !WILDCARD_SUBRESOURCES.includes(subresource) ||
    // Deleting a namespace deletes its Secrets, and its labels set its Pod Security level.
    (resource === "namespaces" && !READ_VERBS.includes(verb))
  );
}

export function isReadRule(rule: string): boolean {
  return compileKubernetesRule(rule).verbs.every((verb) => READ_VERBS.includes(verb));
}

/** Errs towards "some", with which a diff reports both adding and removing `askRule` as widening. */
export function getKubernetesRuleOverlap(allowRule: string, askRule: string): ReturnType<GetOverlap> {
  if (allowRule === askRule) return "all";
  const [allow, ask] = [compileKubernetesRule(allowRule), compileKubernetesRule(askRule)];
  const sharesVerb = allow.verbs.some((verb) => verb === "*" || ask.verbs.some((other) => restrictsVerb(other, verb)));
  const sharesResource = allow.resources.some(({ resource }) =>
    ask.resources.some((other) => resource === "*" || other.resource === "*" || other.resource === resource),
  );
  const sharesNamespace = allow.namespaces?.some((namespace) => ask.namespaces?.includes(namespace) ?? true) ?? true;
  return sharesVerb && sharesResource && sharesNamespace ? "some" : "none";
}

function restrictsVerb(ruleVerb: string, verb: string): boolean {
  return ruleVerb === "*" || ruleVerb === verb || (EQUIVALENT_VERBS[ruleVerb]?.includes(verb) ?? false);
}

function matchesResource({ resource, group }: ResourcePattern, request: ResourceRequest): boolean {
  return resource === request.resource && (group === undefined || group === request.group);
}
