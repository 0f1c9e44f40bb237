import { createServer, type IncomingMessage, type Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { createSecureContext, type SecureContext, TLSSocket } from "node:tls";
import type { AgentClient } from "../../client/agent.ts";
import { type ErrorDetails, SealpostError } from "../../errors/errors.ts";
import { formatAuthority, type GrantedOrigin, getHostPort, type HostPort, parseAuthority } from "../../system/hosts.ts";
import type { PostgresFrontend } from "../postgres/frontend.ts";
import type { Certificates } from "./certificates.ts";
import { ESTABLISHED, type Passthrough } from "./passthrough.ts";
import { sendRefusal, sendTunnelRefusal } from "./refusal.ts";
import { type OpenCalls, Relay } from "./relay.ts";
import { SpdyFallback } from "./spdy-fallback.ts";
import { WebSocketRelay } from "./websocket-relay.ts";

const ABSOLUTE_URL = /^(https?:\/\/[^/?#\\@]+)([/?].*)?$/i;
/**
 * Larger than the daemon's limits for a URL and headers together, so that a client receives the daemon's specific
 * error.
 */
const MAX_HEAD_BYTES = 128 * 1024;

/** The state of one client connection. */
interface ConnectionState {
  calls: OpenCalls;
  /** Inside a tunnel, the origin that CONNECT named. */
  granted?: GrantedOrigin;
}

/**
 * The proxy of `sp run`. It terminates TLS for granted origins and relays their requests to the daemon. `Passthrough`
 * handles all other traffic.
 */
export class RunProxy {
  readonly #originsByAuthority: Map<string, GrantedOrigin>;
  readonly #secureContext: SecureContext | undefined;
  readonly #printNotice: (text: string) => void;
  readonly #connectionStates = new WeakMap<Socket, ConnectionState>();
  readonly #proxyServer = createHttpServer((request, response) => this.#serveAbsoluteUrl(request, response));
  readonly #tunnelServer = createHttpServer((request, response) => this.#serveTunnelledRequest(request, response));
  readonly #spdyFallback = new SpdyFallback();
  readonly #client: AgentClient;
  readonly #passthrough: Passthrough;
  readonly #postgres: PostgresFrontend | undefined;

  constructor(
    client: AgentClient,
    granted: GrantedOrigin[],
    certificates: Certificates | undefined,
    passthrough: Passthrough,
    printNotice: (text: string) => void,
    postgres?: PostgresFrontend,
  ) {
    this.#postgres = postgres;
    this.#client = client;
    this.#passthrough = passthrough;
    this.#printNotice = printNotice;
    this.#originsByAuthority = new Map(granted.map((origin) => [formatAuthority(origin), origin]));
    this.#secureContext = certificates && createSecureContext({ cert: certificates.cert, key: certificates.key });
    this.#proxyServer.on("connect", (request, socket, initialBytes) =>
      this.#handleConnect(request, socket as Socket, initialBytes),
    );
  }

  /** Serves `socket`. If `isAuthorized` returns false, sends a refusal without parsing any input. */
  accept(socket: Socket, isAuthorized: (socket: Socket) => boolean): void {
    socket.on("error", () => socket.destroy()).setNoDelay(true);
    // Each direction of a tunnel closes independently.
    socket.allowHalfOpen = true;
    try {
      if (!isAuthorized(socket)) throw SealpostError.from(UNKNOWN_CLIENT_ERROR);
      if (this.#postgres) this.#selectProtocol(socket, this.#postgres);
      else this.#serveConnection(this.#proxyServer, socket, undefined);
    } catch (error) {
      sendTunnelRefusal(socket.resume(), getErrorDetails(error));
    }
  }

  /** A PostgreSQL start-up packet begins with a zero byte, and an HTTP request never does. */
  #selectProtocol(socket: Socket, postgres: PostgresFrontend): void {
    const closeUnused = (): void => void socket.destroy();
    socket.once("end", closeUnused).once("data", (chunk: Buffer) => {
      socket.off("end", closeUnused).pause().unshift(chunk);
      if (chunk[0] === 0) return postgres.accept(socket);
      this.#serveConnection(this.#proxyServer, socket, undefined);
      socket.resume();
    });
  }

  #serveConnection(server: Server, socket: Socket, granted: GrantedOrigin | undefined): void {
    const calls: OpenCalls = new Set();
    this.#connectionStates.set(socket, { calls, granted });
    socket.once("close", () => {
      for (const call of calls.values()) call.abort();
    });
    server.emit("connection", socket);
  }

  #handleConnect({ url = "" }: IncomingMessage, socket: Socket, initialBytes: Buffer): void {
    if (initialBytes.length > 0) socket.unshift(initialBytes);
    try {
      const target = parseAuthority(url);
      if (!target) throw SealpostError.from(INVALID_TARGET_ERROR);
      const granted = this.#originsByAuthority.get(formatAuthority(target));
      if (granted) this.#interceptTunnel(socket, granted);
      else this.#passthrough.tunnel(target, socket);
    } catch (error) {
      sendTunnelRefusal(socket, getErrorDetails(error));
    }
  }

  #interceptTunnel(socket: Socket, granted: GrantedOrigin): void {
    socket.write(ESTABLISHED);
    const options = { isServer: true, secureContext: this.#secureContext, ALPNProtocols: ["http/1.1"] };
    this.#serveConnection(this.#tunnelServer, granted.isSecure ? new TLSSocket(socket, options) : socket, granted);
  }

  #serveTunnelledRequest(request: IncomingMessage, response: ServerResponse): void {
    const { calls, granted } = this.#connectionStates.get(request.socket) as Required<ConnectionState>;
    const { servername } = request.socket as { servername?: string | false };
    const matchesServerName = !servername || servername.toLowerCase() === granted.host;
    if (matchesServerName && matchesHostHeader(request, granted) && request.url?.startsWith("/")) {
      this.#relayRequest(request, response, calls, granted.origin + request.url);
    } else {
      sendRefusal(request, response, ORIGIN_MISMATCH_ERROR);
    }
  }

  #relayRequest(request: IncomingMessage, response: ServerResponse, calls: OpenCalls, url: string): void {
    if (isWebSocketRequest(request)) {
      void new WebSocketRelay(request, response, calls, this.#printNotice, this.#spdyFallback).start(this.#client, url);
    } else if (!this.#spdyFallback.replayFailure(url, request, response)) {
      new Relay(request, response, calls, this.#printNotice).start(this.#client, url);
    }
  }

  #serveAbsoluteUrl(request: IncomingMessage, response: ServerResponse): void {
    try {
      const [, origin = "", pathAndQuery = ""] = ABSOLUTE_URL.exec(request.url ?? "") ?? [];
      if (!URL.canParse(origin)) throw SealpostError.from(INVALID_TARGET_ERROR);
      const url = new URL(origin);
      const path = pathAndQuery.startsWith("/") ? pathAndQuery : `/${pathAndQuery}`;
      const granted = this.#originsByAuthority.get(formatAuthority(getHostPort(url)));
      const { calls } = this.#connectionStates.get(request.socket) as ConnectionState;
      if (granted?.origin !== url.origin) this.#passthrough.forward(url, path, request, response);
      else if (matchesHostHeader(request, granted)) this.#relayRequest(request, response, calls, url.origin + path);
      else sendRefusal(request, response, ORIGIN_MISMATCH_ERROR);
    } catch (error) {
      sendRefusal(request, response, getErrorDetails(error));
    }
  }
}

/**
 * The server has no timeouts, because a request may wait for approval. It joins repeated headers, so two `Host` headers
 * match no origin.
 */
function createHttpServer(handleRequest: (request: IncomingMessage, response: ServerResponse) => void): Server {
  const limits = { maxHeaderSize: MAX_HEAD_BYTES, requestTimeout: 0, headersTimeout: 0, keepAliveTimeout: 0 };
  const parsing = { joinDuplicateHeaders: true, insecureHTTPParser: false };
  const shouldUpgradeCallback = (request: IncomingMessage): boolean =>
    request.method === "CONNECT" || isWebSocketRequest(request);
  return createServer({ ...limits, ...parsing, shouldUpgradeCallback }, handleRequest).on(
    "upgrade",
    (request, socket, initialBytes) => {
      if (initialBytes.length > 0) socket.unshift(initialBytes);
      handleRequest(request, createUpgradeResponse(request, socket as Socket));
    },
  );
}

function isWebSocketRequest({ method, headers }: IncomingMessage): boolean {
  const { upgrade = "", connection = "", "content-length": length = "0", "transfer-encoding": coding } = headers;
  const hasBody = length !== "0" || coding !== undefined;
  return method === "GET" && !hasBody && /^websocket$/i.test(upgrade) && /(^|,)\s*upgrade\s*(,|$)/i.test(connection);
}

/** Returns the response for an upgrade that is refused. The server has released `socket`, so this manages it. */
function createUpgradeResponse(request: IncomingMessage, socket: Socket): ServerResponse {
  const response = new ServerResponse(request);
  response.shouldKeepAlive = false;
  socket.on("error", () => socket.destroy());
  try {
    response.assignSocket(socket);
  } catch {
    // The request was pipelined behind one whose response is incomplete.
    socket.destroy();
  }
  socket.on("drain", () => response.emit("drain")).once("end", () => socket.destroySoon());
  return response.once("finish", () => socket.destroySoon());
}

function matchesHostHeader({ headers: { host = "" } }: IncomingMessage, granted: GrantedOrigin): boolean {
  if (host === granted.authority) return true;
  const headerTarget: HostPort | undefined = parseAuthority(host, granted.isSecure ? 443 : 80);
  return headerTarget?.host === granted.host && headerTarget.port === granted.port;
}

function getErrorDetails(error: unknown): ErrorDetails {
  return error instanceof SealpostError ? error : INVALID_TARGET_ERROR;
}

const UNKNOWN_CLIENT_ERROR: ErrorDetails = {
  code: "not_granted",
  message: "This port serves only the processes that its sp run started.",
  hint: "Start the command with `sp run --with NAMES -- COMMAND`.",
};

const INVALID_TARGET_ERROR: ErrorDetails = {
  code: "invalid_request",
  message: "This is the proxy of sp run, and the request names no target that it can read.",
  hint: "Send CONNECT HOST:PORT, or an absolute http:// URL with no user name in it.",
};

const ORIGIN_MISMATCH_ERROR: ErrorDetails = {
  code: "invalid_request",
  message: "CONNECT, the TLS server name, the Host header and the request's target do not all name one origin.",
  hint: "Leave the Host header and the server name to the tool.",
};
