import { once } from "node:events";
import { connect as connectPlain } from "node:net";
import { connect as connectSecure, type TLSSocket } from "node:tls";
import type { MethodName, MethodParams, MethodResult } from "../daemon/operator/methods.ts";
import { getSystemCode, SealpostError } from "../errors/errors.ts";
import { getSocketPeer } from "../platform/platform.ts";
import { WIRE_VERSION } from "../protocol/messages.ts";
import { ANONYMOUS_KEY, MAX_OPERATOR_FRAME_BYTES, OPERATOR_TLS } from "../protocol/operator-tls.ts";
import type { Status } from "../protocol/views.ts";
import { Frame, Wire } from "../protocol/wire.ts";
import { checkSocketPath, type Home } from "../system/home.ts";

const HANDSHAKE_TIMEOUT_MS = 10_000;

/** The parameters of the method `Name` as an argument list, which is empty if it has none. */
type MethodArguments<Name extends MethodName> =
  undefined extends MethodParams<Name> ? [] : [params: MethodParams<Name>];

/** The client of the operator socket. */
export class OperatorClient {
  /** Called for each change of the overview, after a call to `watch`. */
  onChange: (() => void) | undefined;
  readonly closed: Promise<unknown>;
  readonly #wire: Wire;
  readonly #pendingCalls = new Map<number, { resolve(value: unknown): void; reject(error: SealpostError): void }>();
  #nextId = 1;
  /** The daemon's uid, as the kernel reports it. */
  readonly daemonUid: number;
  readonly home: Home;

  private constructor(home: Home, socket: TLSSocket, daemonUid: number) {
    this.home = home;
    this.daemonUid = daemonUid;
    this.#wire = new Wire(
      socket,
      (kind, id, payload) => this.#handleFrame(kind, id, payload),
      MAX_OPERATOR_FRAME_BYTES,
    );
    this.closed = new Promise((resolve) => socket.once("close", resolve));
    socket.once("close", () => {
      for (const { reject } of this.#pendingCalls.values()) reject(createNotRunningError());
    });
  }

  /** With `key`, both ends prove that they have it. Without it, only methods with the role `anyone` are allowed. */
  static async connect(home: Home, key?: Buffer): Promise<OperatorClient> {
    checkSocketPath(home.operatorSocket);
    const plainSocket = connectPlain(home.operatorSocket);
    await once(plainSocket, "connect").catch((error) => {
      throw ["ENOENT", "ECONNREFUSED"].includes(getSystemCode(error) ?? "")
        ? createNotRunningError()
        : createForbiddenError(error);
    });
    const { uid } = getSocketPeer(plainSocket);
    const socket = connectSecure({
      ...OPERATOR_TLS,
      socket: plainSocket,
      pskCallback: () => ({ identity: key ? "operator" : "anyone", psk: key ?? ANONYMOUS_KEY }),
      // A PSK cipher has no certificate, so there is no host name to check. The key authenticates the server.
      checkServerIdentity: () => undefined,
    });
    await once(socket, "secureConnect", { signal: AbortSignal.timeout(HANDSHAKE_TIMEOUT_MS) }).catch(() => {
      socket.destroy();
      throw new SealpostError("locked", "The daemon has not been unlocked with this vault's key.", "Run `sp unlock`.");
    });
    return new OperatorClient(home, socket, uid);
  }

  call<Name extends MethodName>(method: Name, ...[params]: MethodArguments<Name>): Promise<MethodResult<Name>> {
    if (this.#wire.socket.destroyed) return Promise.reject(createNotRunningError());
    const id = this.#nextId++;
    this.#wire.send(Frame.call, id, { version: WIRE_VERSION, method, params });
    return new Promise((resolve, reject) =>
      this.#pendingCalls.set(id, { resolve: resolve as (value: unknown) => void, reject }),
    );
  }

  /** Calls `method`, and then closes the connection. */
  callAndClose<Name extends MethodName>(method: Name, ...params: MethodArguments<Name>): Promise<MethodResult<Name>> {
    return this.call(method, ...params).finally(() => this.close());
  }

  close(): void {
    this.#wire.socket.destroy();
  }

  #handleFrame(kind: number, id: number, payload: Buffer): void {
    if (kind === Frame.changed) {
      this.onChange?.();
      return;
    }
    const { value, error } = JSON.parse(payload.toString());
    const call = this.#pendingCalls.get(id);
    this.#pendingCalls.delete(id);
    if (error) call?.reject(SealpostError.from(error));
    else call?.resolve(value);
  }
}

/** Returns undefined if no daemon is running. */
export async function getStatus(home: Home): Promise<Status | undefined> {
  const daemon = await OperatorClient.connect(home).catch(ignoreNotRunning);
  return daemon?.callAndClose("status");
}

/** Locks any daemon in `home`, without a key. Returns false if none was running. */
export async function lockDaemon(home: Home): Promise<boolean> {
  const daemon = await OperatorClient.connect(home).catch(ignoreNotRunning);
  await daemon?.callAndClose("lock");
  return daemon !== undefined;
}

/** Converts a `not_running` error to undefined, and rethrows any other `error`. */
export function ignoreNotRunning(error: unknown): undefined {
  if (error instanceof SealpostError && error.code === "not_running") return undefined;
  throw error;
}

function createNotRunningError(): SealpostError {
  return new SealpostError(
    "not_running",
    "The daemon is not running.",
    "Run `sp unlock`, or `sp init` if there is no vault yet.",
  );
}

function createForbiddenError(error: unknown): SealpostError {
  const message = `This process may not open the operator socket (${getSystemCode(error)}).`;
  return new SealpostError("unreachable", message, "Run the command as the operator, outside any sandbox.");
}
