import type { Secret } from "../../crypto/secret.ts";
import { SealpostError } from "../../errors/errors.ts";
import type { SessionType } from "./internals.ts";
import type { SshSession, SshTransport, Tunnel, TunnelDestination } from "./transport.ts";
import type { SshConnection } from "./types.ts";

/** With sshd's default of 10 sessions per transport, this admits 320 commands at once on one connection. */
const MAX_TRANSPORTS = 32;

/** The authenticated transports of one connection. */
export class SshTarget {
  #transports: SshTransport[] = [];
  /** Transports are created one at a time, because sshd drops handshakes beyond `MaxStartups`. */
  #connecting?: Promise<SshTransport>;
  #retired = false;
  readonly connection: SshConnection;
  readonly key: Secret;
  readonly jump: SshTarget | undefined;

  constructor(connection: SshConnection, key: Secret, jump?: SshTarget) {
    this.connection = connection;
    this.key = key;
    this.jump = jump;
  }

  openSession(type: SessionType): Promise<SshSession> {
    return this.#openChannel(
      (transport) => transport.hasCapacity,
      (transport) => transport.openSession(type),
    );
  }

  openTunnel(destination: TunnelDestination): Promise<Tunnel> {
    return this.#openChannel(
      () => true,
      (transport) => transport.openTunnel(destination),
    );
  }

  retire(): void {
    this.#retired = true;
    for (const transport of this.#transports) transport.retire();
  }

  /** Opening a channel runs nothing, so it is safe to try another transport when one is full or stale. */
  async #openChannel<T>(
    isSuitable: (transport: SshTransport) => boolean,
    open: (transport: SshTransport) => Promise<T | undefined>,
  ): Promise<T> {
    for (;;) {
      this.#transports = this.#transports.filter((transport) => transport.isUsable);
      const transport = this.#transports.find(isSuitable) ?? (await this.#connect());
      if (!isSuitable(transport)) continue;
      const opening = open(transport);
      if (this.#retired) transport.retire();
      const opened = await opening;
      if (opened) return opened;
    }
  }

  #connect(): Promise<SshTransport> {
    this.#connecting ??= this.#createTransport().finally(() => {
      this.#connecting = undefined;
    });
    return this.#connecting;
  }

  async #createTransport(): Promise<SshTransport> {
    if (this.#transports.length >= MAX_TRANSPORTS) {
      throw new SealpostError(
        "busy",
        `Too many commands are running on ${this.connection.name}.`,
        "Nothing ran. Retry when some of them have finished.",
      );
    }
    const { connectSsh } = await import("./handshake.ts");
    const transport = await connectSsh(this.connection, this.key, this.jump);
    this.#transports.push(transport);
    return transport;
  }
}
