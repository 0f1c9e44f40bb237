import { timingSafeEqual } from "node:crypto";
import { chmodSync } from "node:fs";
import pLimit from "p-limit";
import { Witness } from "../audit/witness.ts";
import { AuditLog } from "../audit/writer.ts";
import type { ChannelServices, PromptSource } from "../channels/operator-method.ts";
import { createPromptSource } from "../channels/prompt-source.ts";
import { CHANNELS } from "../channels/registry.ts";
import type { Secret } from "../crypto/secret.ts";
import { SealpostError } from "../errors/errors.ts";
import { lockGate, sweepExpired } from "../gate/decisions.ts";
import { ExecutorSet } from "../gate/executors.ts";
import { Gate } from "../gate/gate.ts";
import { createLockedError, UnlockedVault } from "../gate/unlocked-vault.ts";
import { showNotification } from "../platform/notify.ts";
import type { Home } from "../system/home.ts";
import { deriveOperatorKey } from "../vault/identity.ts";
import { loadVault } from "../vault/vault.ts";
import { serveDelegate } from "./agent-socket.ts";
import { recordActivity } from "./idle-trim.ts";
import { Notifier } from "./notifier.ts";
import { RestrictionStore } from "./restrictions.ts";

const SWEEP_INTERVAL_MS = 1000;
const CHANGE_NOTICE_INTERVAL_MS = 40;

/** Owns the audit log, the gate and the witness, and the transitions between locked and unlocked. */
export class Daemon {
  readonly audit: AuditLog;
  readonly gate: Gate;
  readonly notifier: Notifier;
  readonly promptSource: PromptSource;
  readonly restrictions: RestrictionStore;
  readonly watchers = new Set<() => void>();
  /** Undefined until the first unlock. */
  operatorKey: Buffer | undefined;
  witness: Witness | undefined;
  /** Serializes unlocking and locking. */
  readonly #runExclusive = pLimit(1);
  #lockCount = 0;
  #noticeTimer: NodeJS.Timeout | undefined;
  #lastNoticeAt = Number.NEGATIVE_INFINITY;
  #sweepTimer: NodeJS.Timeout | undefined;
  readonly home: Home;
  readonly operatorUid: number;

  constructor(home: Home, operatorUid: number, createServices: (daemon: Daemon) => ChannelServices) {
    this.home = home;
    this.operatorUid = operatorUid;
    this.audit = AuditLog.open(home.audit);
    this.audit.onCheckpoint = () => this.witness?.notify();
    const executors = new ExecutorSet(CHANNELS, home, (...args) => serveDelegate(this.gate, home.dir, ...args));
    this.gate = new Gate(this.audit, CHANNELS, executors, operatorUid, {
      onChange: () => this.#handleChange(),
      onPrompt: () => this.#notifyOperator(),
      onRestrictionsChange: () => this.restrictions.saveSessions(),
    });
    this.promptSource = createPromptSource(createServices(this), {
      onChange: () => this.#handleChange(),
      onPrompt: () => this.#notifyOperator(),
    });
    this.notifier = new Notifier(this.gate, () => this.promptCount > 0);
    this.restrictions = new RestrictionStore(home, this.gate);
    this.restrictions.restoreSessions();
  }

  /** The unlocked vault. Throws `locked` if there is none. */
  get vault(): UnlockedVault {
    if (!this.gate.vault) throw createLockedError();
    return this.gate.vault;
  }

  /** The number of open approval prompts. */
  get promptCount(): number {
    return this.gate.requests.prompted.size + this.promptSource.listPrompts().length;
  }

  /** Whether `uid` may connect to the operator socket. */
  isOperatorUid(uid: number): boolean {
    return uid === this.operatorUid || uid === 0 || uid === process.getuid?.();
  }

  /**
   * Makes the home directory searchable by other users if the catalog has `callers`, so that they reach the agent
   * socket. The group bit is the ACL mask for a service's operator.
   */
  updateHomeMode(): void {
    const modeWithoutCallers = this.home.service ? 0o710 : 0o700;
    chmodSync(this.home.dir, this.vault.catalog.callers.size > 0 ? 0o711 : modeWithoutCallers);
  }

  /**
   * Unlocks the vault with `identity`, and returns alarms about the log or the vault. If `unattended` is true, the lock
   * marker is not removed.
   */
  unlock(identity: Secret, restored: boolean, unattended = false): Promise<string[]> {
    const initialLockCount = this.#lockCount;
    return this.#runExclusive(async () => {
      const key = deriveOperatorKey(identity);
      // This needs no passphrase, and any process of the operator's user can replace the vault file.
      if (this.operatorKey && !timingSafeEqual(key, this.operatorKey)) throw createOtherVaultError();
      const contents = await loadVault(this.home.vault, identity);
      // A lock that arrived while the vault was loading takes precedence.
      if (initialLockCount !== this.#lockCount) throw createLockedError();
      if (!unattended) this.restrictions.releaseLock();
      if (this.gate.vault && this.audit.available) return [];
      const vault = this.gate.vault ?? new UnlockedVault(this.home.vault, identity, this.audit, contents, CHANNELS);
      const alarms = this.audit.unlock(contents.audit.keys, contents.audit.head, contents.generation, restored);
      this.audit.append({ type: "operator", event: restored ? "restore" : "unlock", generation: contents.generation });
      this.operatorKey = key;
      this.gate.vault = vault;
      // Loads the executors of the catalog's channels ahead of their first call.
      for (const { channel } of vault.catalog.connections.values()) void this.gate.executors.getExecutor(channel);
      for (const detail of this.restrictions.decryptDenials()) {
        this.audit.append({ type: "operator", event: "alarm", detail });
        alarms.push(detail);
      }
      if (restored || vault.catalog.callers.size > 0) this.updateHomeMode();
      this.setWitness(contents.audit.witness);
      this.#handleChange();
      // A failure to save the log's head does not prevent the unlock.
      await vault.saveAuditHead().catch(() => {});
      return alarms;
    });
  }

  /** Locks synchronously. The promise resolves after the attempt to save the log's head, even if that fails. */
  lock(event: "lock" | "stop", actor?: string): Promise<unknown> {
    this.#lockCount++;
    const saved = lockGate(this.gate, event, actor).catch(() => {});
    if (event === "stop") void this.gate.executors[Symbol.asyncDispose]();
    return this.#runExclusive(() => saved);
  }

  /** Locks, and delays any unlock until `task` has finished changing the vault's files. */
  runWhileLocked<T>(task: () => Promise<T>): Promise<T> {
    void this.lock("lock");
    return this.#runExclusive(task);
  }

  setWitness(target: string | undefined): void {
    this.witness?.stop();
    this.witness = target === undefined ? undefined : new Witness(this.home.audit, target, this.home.witness);
    this.witness?.notify();
  }

  #handleChange(): void {
    recordActivity();
    this.promptSource.setCatalog(this.gate.vault?.catalog);
    this.#sweepTimer ??= setInterval(() => this.#sweepSessions(), SWEEP_INTERVAL_MS).unref();
    if (this.#noticeTimer || this.watchers.size === 0) return;
    // The first change after an idle interval is sent immediately, so that an approval prompt is not delayed.
    const delayMs = Math.max(0, this.#lastNoticeAt + CHANGE_NOTICE_INTERVAL_MS - performance.now());
    this.#noticeTimer = setTimeout(() => {
      this.#noticeTimer = undefined;
      this.#lastNoticeAt = performance.now();
      for (const watcher of this.watchers) watcher();
    }, delayMs);
  }

  /** Ends expired sessions and requests, and stops the timer when no session or unsaved restriction remains. */
  #sweepSessions(): void {
    sweepExpired(this.gate);
    this.restrictions.retryFailedWrites();
    if (this.gate.sessions.listSessions().length > 0 || this.restrictions.hasUnsavedChanges) return;
    this.gate.requests.clearResults();
    clearInterval(this.#sweepTimer);
    this.#sweepTimer = undefined;
  }

  #notifyOperator(): void {
    this.notifier.notifyTargets();
    if (this.watchers.size === 0)
      showNotification("An agent is waiting for your decision. Run sp watch or sp console.");
  }
}

function createOtherVaultError(): SealpostError {
  return new SealpostError("denied", "This daemon serves another vault.", "Run `sp stop`, then `sp unlock`.");
}
