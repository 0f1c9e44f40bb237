import { getChannel } from "../catalog/channels.ts";
import type { Channel } from "../channel-api/channel.ts";
import type { Executor, ExecutorEnvironment, SharedService } from "../channel-api/executor.ts";
import type { Action } from "../protocol/action.ts";

type ChannelName = Action["channel"];

/** The daemon's executors, each loaded on demand, and the services that they share. */
export class ExecutorSet implements ExecutorEnvironment, AsyncDisposable {
  readonly home: ExecutorEnvironment["home"];
  readonly serveDelegate: ExecutorEnvironment["serveDelegate"];
  readonly #channels: readonly Channel[];
  readonly #executors = new Map<ChannelName, Executor | Promise<Executor>>();
  readonly #services = new Map<unknown, SharedService>();

  constructor(
    channels: readonly Channel[],
    home: ExecutorEnvironment["home"],
    serveDelegate: ExecutorEnvironment["serveDelegate"],
  ) {
    this.serveDelegate = serveDelegate;
    this.#channels = channels;
    this.home = home;
  }

  /** Returns a promise only while the executor of `channel` is loading. A failed load is retried on the next call. */
  getExecutor(channel: ChannelName): Executor | Promise<Executor> {
    return this.#executors.getOrInsertComputed(channel, () => {
      const loading = getChannel(this.#channels, { channel }).loadExecutor(this);
      loading.then(
        (executor) => this.#executors.set(channel, executor),
        () => this.#executors.delete(channel),
      );
      return loading;
    });
  }

  getService<Service extends SharedService>(type: new () => Service): Service {
    return this.#services.getOrInsertComputed(type, () => new type()) as Service;
  }

  resetServices(): void {
    for (const service of this.#services.values()) service.reset();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const executors = [...this.#executors.values()];
    this.#executors.clear();
    await Promise.allSettled(executors.map(async (executor) => (await executor)[Symbol.asyncDispose]()));
  }
}
