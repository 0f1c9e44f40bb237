import { setTimeout as sleep } from "node:timers/promises";
import { unlockDaemon } from "../../client/launch.ts";
import { OperatorClient } from "../../client/operator.ts";
import type { Secret } from "../../crypto/secret.ts";
import { SealpostError } from "../../errors/errors.ts";
import type { Home } from "../../system/home.ts";
import { deriveOperatorKey } from "../../vault/identity.ts";

const RECONNECT_INTERVAL_MS = 1000;

/** The watch's subscription to the daemon. It reconnects after a restart, and retains no key that opens the vault. */
export class WatchLink {
  readonly home: Home;
  #operatorKey: Buffer;
  #client: OperatorClient | undefined;
  #connectError: unknown = new SealpostError("not_running", "Connecting to the daemon.", "");

  constructor(home: Home, identity: Secret) {
    this.home = home;
    this.#operatorKey = deriveOperatorKey(identity);
  }

  /** Throws the cause if there is no connection. */
  get client(): OperatorClient {
    if (this.#client) return this.#client;
    throw this.#connectError;
  }

  /** Calls `onChange` after each change of the overview and each connection attempt. Never returns. */
  async subscribe(onChange: () => void): Promise<never> {
    for (;;) {
      let client: OperatorClient | undefined;
      try {
        client = await OperatorClient.connect(this.home, this.#operatorKey);
        client.onChange = onChange;
        await client.call("watch");
        this.#client = client;
        onChange();
        await client.closed;
      } catch (error) {
        client?.close();
        this.#client = undefined;
        this.#connectError = error;
        onChange();
        await sleep(RECONNECT_INTERVAL_MS);
      }
    }
  }

  /** Unlocks the vault, starting the daemon if necessary. Returns the daemon's alarms. */
  async unlock(identity: Secret): Promise<string[]> {
    const alarms = await unlockDaemon(this.home, identity);
    // The key differs after a passphrase change.
    const operatorKey = deriveOperatorKey(identity);
    if (!operatorKey.equals(this.#operatorKey)) this.#client?.close();
    this.#operatorKey = operatorKey;
    return alarms;
  }
}
