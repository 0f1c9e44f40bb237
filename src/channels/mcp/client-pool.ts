import type { ScopedSecrets, SharedService } from "../../channel-api/executor.ts";
import type { McpClient } from "./client.ts";

const IDLE_TIMEOUT_MS = 30 * 60_000;
/** Beyond this number, the least recently used client is closed. */
const MAX_CLIENT_COUNT = 256;

interface ClientOptions {
  secrets: ScopedSecrets;
  createClient(): McpClient;
  /** False for a local server, which keeps its state until its session ends. */
  hasIdleTimeout: boolean;
}

interface PoolEntry {
  client: McpClient;
  callCount: number;
  idleTimer: NodeJS.Timeout;
  /** For ending the server's session. Undefined after a lock or a change to the vault. */
  secrets: ScopedSecrets | undefined;
}

/** One client for each session and connection, so that agents share no state at a server. */
export class ClientPool implements SharedService {
  /** The most recently used entry is last. */
  readonly #entries = new Map<string, PoolEntry>();

  /** Runs `use` with the client for `key`, which stays open until the result of `use` has settled. */
  async withClient<T>(key: string, options: ClientOptions, use: (client: McpClient) => Promise<T>): Promise<T> {
    if (this.#entries.get(key)?.client.isUsable === false) this.#removeEntry(key);
    const entry = this.#entries.get(key) ?? this.#createEntry(key, options);
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    entry.callCount++;
    try {
      return await use(entry.client);
    } finally {
      entry.callCount--;
      if (this.#entries.get(key) === entry) entry.idleTimer.refresh();
      else if (entry.callCount === 0) entry.client.close(entry.secrets);
    }
  }

  reset(): void {
    for (const [key, entry] of this.#entries) {
      entry.secrets = undefined;
      this.#removeEntry(key);
    }
  }

  #createEntry(key: string, { secrets, createClient, hasIdleTimeout }: ClientOptions): PoolEntry {
    const client = createClient();
    const [oldestKey] = this.#entries.keys();
    if (oldestKey !== undefined && this.#entries.size >= MAX_CLIENT_COUNT) this.#removeEntry(oldestKey);
    const idleTimer = setTimeout(() => {
      if (entry.callCount === 0 && (hasIdleTimeout || !client.isUsable)) this.#removeEntry(key);
      else idleTimer.refresh();
    }, IDLE_TIMEOUT_MS).unref();
    const entry: PoolEntry = { client, callCount: 0, idleTimer, secrets };
    return entry;
  }

  #removeEntry(key: string): void {
    const entry = this.#entries.get(key);
    if (!entry) return;
    this.#entries.delete(key);
    clearTimeout(entry.idleTimer);
    if (entry.callCount === 0) entry.client.close(entry.secrets);
  }
}
