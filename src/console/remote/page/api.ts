import type { MethodParams, MethodResult } from "../../../daemon/operator/methods.ts";
import { postJson } from "../../page/api.ts";
import type { RemoteMethods } from "../methods.ts";

const COMMAND_TIMEOUT_MS = 30_000;

export type RemoteResult<Name extends keyof RemoteMethods> = MethodResult<RemoteMethods[Name]>;

/** The listener adds `token` and `origin` to `params`. */
export async function callRemoteMethod<Name extends keyof RemoteMethods>(
  name: Name,
  params: Omit<MethodParams<RemoteMethods[Name]>, "token" | "origin">,
  timeoutMs = COMMAND_TIMEOUT_MS,
): Promise<RemoteResult<Name>> {
  return (await postJson(name, params, AbortSignal.timeout(timeoutMs)).catch(throwResponseError)).json();
}

/** While the listener is down, the reverse proxy responds with an error page, which is not JSON. */
function throwResponseError(error: unknown): never {
  if (!(error instanceof SyntaxError || error instanceof TypeError)) throw error;
  throw { message: "Sealpost cannot be reached.", hint: "Check this phone's network, and that `sp console` runs." };
}
