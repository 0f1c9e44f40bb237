// A git push as one logical action: `info/refs`, the Git LFS calls of the pre-push hook, and `git-receive-pack`.
import { asObject, parseJson } from "../../system/json.ts";
import { listUpdatedRefs } from "./git-push.ts";
import type { LogicalActionSteps } from "./logical-action.ts";
import type { HttpAction } from "./types.ts";

/** Matches the repository's path without `.git`, which git-lfs appends to a URL that lacks it, and the rest. */
const GIT_PATH =
  /^([^?]+?)(?:\.git)?\/(info\/refs\?service=git-receive-pack|git-receive-pack|(?:info\/|gitlab-)lfs\/[^?]+)$/;
const LFS_OBJECT = /^(?:info\/|gitlab-)lfs\/objects\/([0-9a-f]{64})(?:\/\d+)?$/;

/** Returns undefined if `action` is no step of a push. */
export function getPushSteps(action: HttpAction): LogicalActionSteps | undefined {
  const [, repository, route = ""] = GIT_PATH.exec(action.path) ?? [];
  if (repository === undefined) return undefined;
  const createKey = (...parts: string[]): string => JSON.stringify([repository, ...parts]);
  const lfsStep = { followUp: { keys: [createKey("lfs")], closesWindow: false } };
  const createStart = (ref: unknown): LogicalActionSteps => {
    const refs = typeof ref === "string" ? [ref.slice(0, 1000)] : [];
    const update = refs[0] === undefined ? "creates or moves ANY REFS" : `creates or moves ${refs[0]}`;
    const description = `the LFS objects of this push to ${repository}, and one push that ${update}. It MAY BE A FORCED PUSH`;
    return {
      start: { key: "push", description: "git pushes only, with their LFS objects" },
      unseenInput: { kind: "follow-up", description, keys: [createKey("lfs"), createKey("push", ...refs)] },
    };
  };
  switch (`${action.method} ${route}`) {
    case "GET info/refs?service=git-receive-pack":
      return { ...createStart(undefined), ...lfsStep };
    case "POST info/lfs/locks/verify":
      return { ...createStart(asObject(readJsonBody(action).ref).name), ...lfsStep };
    case "POST info/lfs/objects/batch": {
      const { operation, ref } = readJsonBody(action);
      return operation === "upload" ? { ...createStart(asObject(ref).name), ...lfsStep } : undefined;
    }
    case "POST info/lfs/verify":
      return lfsStep;
    case "POST git-receive-pack": {
      const refs = listUpdatedRefs(action);
      const keys = refs ? [createKey("push"), createKey("push", ...refs)] : [];
      return { followUp: { keys, closesWindow: true } };
    }
    default:
      // An object is addressed by its SHA-256, so this upload cannot replace other content.
      return action.method === "PUT" && action.body && LFS_OBJECT.exec(route)?.[1] === action.body.digest
        ? lfsStep
        : undefined;
  }
}

function readJsonBody({ body }: HttpAction): Record<string, unknown> {
  return asObject(parseJson(body?.head.toString() ?? ""));
}
