import type { Completion, ExecutionContext, SharedService } from "../../channel-api/executor.ts";
import { createInvalidRequestError, SealpostError } from "../../errors/errors.ts";
import { type CommandOptions, type CommandOutput, RemoteCommand } from "./command.ts";
import type { SessionType } from "./internals.ts";
import { SshTarget } from "./target.ts";
import type { SshSession, Tunnel, TunnelDestination } from "./transport.ts";

/** What the pool needs to resolve a connection name to a host, a key and a jump host. */
export type LoginContext = Pick<ExecutionContext, "catalog" | "secrets">;

interface CommandContext extends LoginContext {
  output: CommandOutput;
  signal?: AbortSignal;
}

/** Keeps authenticated SSH transports open between commands. */
export class SshPool implements SharedService {
  readonly #targets = new Map<string, SshTarget>();

  /** Authenticates to connection `name` outside any pool. It opens no session, which would run a forced command. */
  static async testLogin(name: string, context: LoginContext): Promise<void> {
    const pool = new SshPool();
    try {
      const { connection, key, jump } = pool.#getTarget(name, context, []);
      const { connectSsh } = await import("./handshake.ts");
      (await connectSsh(connection, key, jump)).retire();
    } finally {
      pool.reset();
    }
  }

  /** Sends one command to connection `name`, at most once. `options.timeoutS` counts from when it is sent. */
  async runCommand(name: string, options: CommandOptions, context: CommandContext): Promise<Completion> {
    return (await this.startCommand(name, options, context)).done;
  }

  /** Resolves once the command has been sent. */
  async startCommand(name: string, options: CommandOptions, context: CommandContext): Promise<RemoteCommand> {
    const { output, signal } = context;
    const session = await this.openSession(name, context, "session");
    if (signal?.aborted) {
      session.close();
      throw new SealpostError("cancelled", "The command was cancelled before it was sent.", "Nothing ran.");
    }
    const command = new RemoteCommand(session, options, output);
    output.setResumeHandler(() => command.resume());
    signal?.addEventListener("abort", () => command.abort());
    return command;
  }

  /** Opens a session of `type` on connection `name`. The caller must close it. */
  openSession(name: string, context: LoginContext, type: SessionType): Promise<SshSession> {
    return this.#getTarget(name, context, []).openSession(type);
  }

  /** Opens a TCP connection to `destination` from the host of connection `name`. */
  openTunnel(name: string, destination: TunnelDestination, context: LoginContext): Promise<Tunnel> {
    return this.#getTarget(name, context, []).openTunnel(destination);
  }

  /** Retires every transport: it accepts no further command, and closes when its running commands have ended. */
  reset(): void {
    for (const target of this.#targets.values()) target.retire();
    this.#targets.clear();
  }

  /** `dependents` are the connections that use `name` as a jump host on this route, for cycle detection. */
  #getTarget(name: string, context: LoginContext, dependents: string[]): SshTarget {
    const connection = context.catalog.connections.get(name);
    if (connection?.channel !== "ssh" || dependents.includes(name)) {
      throw createInvalidRequestError(
        `${name} is not an SSH connection, or is its own jump host.`,
        "Do not retry. Ask the operator to correct the catalog.",
      );
    }
    const key = context.secrets.getSecret(connection.key);
    const jump = connection.via ? this.#getTarget(connection.via, context, [...dependents, name]) : undefined;

    const cached = this.#targets.get(name);
    if (cached?.connection.digest === connection.digest && cached.key === key && cached.jump === jump) return cached;
    cached?.retire();
    const target = new SshTarget(connection, key, jump);
    this.#targets.set(name, target);
    return target;
  }
}
