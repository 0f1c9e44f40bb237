// Identifies the action of a request to an AWS API whose calls share one path.
import { SealpostError } from "../../errors/errors.ts";
import { listFieldNames, normalizeHeaderName } from "./field-names.ts";
import { decodeFully } from "./path.ts";
import type { Endpoint, HttpAction } from "./types.ts";

const ACTION_NAME = /^[A-Za-z][A-Za-z\d]{0,127}$/;
/** `Operation` is a legacy alias of `Action`. */
const ACTION_FIELDS = new Set(["action", "operation", "x-amz-target"]);
/** A field with a shorter name cannot be one of `ACTION_FIELDS`. */
const LONG_FIELD = /(?:^|[&;])([^&;=]{6}[^&;]*)/g;
const READABLE_TYPE = /^(application\/(x-www-form-urlencoded|json|x-amz-json-1\.[01])(; ?charset=utf-8)?)?$/i;
/** The signing names of the services with the Query protocol, which accepts every action as a GET. */
const QUERY_SERVICE =
  /^(autoscaling|cloudformation|cloudsearch|ec2|elastic(ache|beanstalk|loadbalancing)|email|iam|monitoring|rds|redshift|sdb|ses|sns|sqs|sts)$/;
/** These services route by path, and accept a POST to the root with any content type. */
const PASS_THROUGH_SERVICE = /^(aoss|es|execute-api|lambda|s3.*|vpc-lattice-svcs)$/;
const READ_ACTION = /^(Describe|Get|List)[A-Z]/;

/** Returns the signing name of the endpoint's service, or undefined if its `auth` is not for AWS. */
export function getAwsService({ auth }: Pick<Endpoint, "auth">): string | undefined {
  return auth.type === "aws-sigv4" || auth.type === "aws-sso" ? auth.service.toLowerCase() : undefined;
}

/**
 * Returns the action that `X-Amz-Target`, the query or the form names, or undefined if none does.
 * Throws `out_of_scope` if the service could read another action from the request.
 */
export function parseAwsAction({ path: target, headers, body }: HttpAction): string | undefined {
  const [, path = "", query = ""] = /^([^?]*)\??(.*)$/s.exec(target) ?? [];
  if (/\/operation\//i.test(decodeFully(path))) throw createAmbiguousActionError("its path names an operation");
  if (
    body &&
    (body.size > body.head.length ||
      headers["content-encoding"] !== undefined ||
      !READABLE_TYPE.test(headers["content-type"] ?? ""))
  ) {
    throw createAmbiguousActionError("its body is too large, compressed, or neither a form nor JSON");
  }
  const targets = Object.entries(headers)
    .filter(([name]) => normalizeHeaderName(name) === "x-amz-target")
    .map(([, value]) => /^[\w.]+\.(\w+)$/.exec(value)?.[1] ?? "");
  // A service may read the body as a form whatever its content type.
  const actions = [...targets, ...listFormActions(query), ...listFormActions(body?.head.toString("latin1") ?? "")];
  const [action] = actions;
  if (actions.length > 1) throw createAmbiguousActionError("it names more than one");
  if (action !== undefined && !ACTION_NAME.test(action)) throw createAmbiguousActionError("its name is malformed");
  return action;
}

/**
 * Whether the service of `endpoint` selects the call by the action that `action` names. One that routes by method and
 * path, such as S3, ignores that name.
 */
export function isRoutedByAction(endpoint: Endpoint, { method, path, headers }: HttpAction): boolean {
  const service = getAwsService(endpoint) ?? "";
  if (QUERY_SERVICE.test(service)) return true;
  const isJsonProtocol = /^application\/x-amz-json/i.test(headers["content-type"] ?? "") && "x-amz-target" in headers;
  return isJsonProtocol && method === "POST" && path === "/" && !PASS_THROUGH_SERVICE.test(service);
}

/** Throws `out_of_scope` for a GET whose action may write, because rules and retries treat every GET as a read. */
export function refuseWriteAsGet(endpoint: Endpoint, action: HttpAction): void {
  if (action.method !== "GET" && action.method !== "HEAD") return;
  const name = QUERY_SERVICE.test(getAwsService(endpoint) ?? "") ? parseAwsAction(action) : undefined;
  if (name === undefined || READ_ACTION.test(name)) return;
  const message = `The AWS action ${name} may change state. Send it as a POST.`;
  throw new SealpostError("out_of_scope", message, "A GET may name only a Describe, Get or List action.");
}

/** Whether `action` matches `pattern`, which is a name or a prefix followed by `*`. */
export function matchesAction(pattern: string, action: string): boolean {
  return pattern.endsWith("*") ? action.startsWith(pattern.slice(0, -1)) : action === pattern;
}

/** Returns one value for each field that may name an action: "" unless the field is spelled `Action`. */
function listFormActions(form: string): string[] {
  return form
    .matchAll(LONG_FIELD)
    .map(([, field = ""]) => field)
    .filter((field) => listFieldNames(field).some((name) => ACTION_FIELDS.has(name)))
    .map((field) => /^Action=(.*)$/s.exec(field)?.[1] ?? "")
    .take(2)
    .toArray();
}

function createAmbiguousActionError(reason: string): SealpostError {
  const hint = "Name the action once, in X-Amz-Target or an Action field, with an uncompressed form or JSON body.";
  return new SealpostError("out_of_scope", `The request's AWS action is ambiguous: ${reason}.`, hint);
}
