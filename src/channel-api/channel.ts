// What a channel defines. Every member is required. `channels/host/channel.ts` is the smallest implementation.

import type * as z from "zod";
import type { Action, Body, ParamValue } from "../protocol/action.ts";
import type { ChannelCall, Result } from "../protocol/call.ts";
import type { Section, TextFormat } from "../protocol/sections.ts";
import type { DenialTarget, WindowPolicy } from "./approval.ts";
import type { CredentialUse } from "./credential-use.ts";
import type { Executor, ExecutorEnvironment } from "./executor.ts";
import type { CatalogLocation } from "./location.ts";
import type { SuggestedRule } from "./suggestion.ts";
import type {
  ActionTemplate,
  AdmittedAction,
  CatalogDiff,
  Connection,
  ConnectionIdentity,
  Operation,
  ParamSpecs,
  PlannedAction,
  ScopeDescriptionTypes,
  SecretBinding,
} from "./types.ts";

/**
 * One kind of target, such as HTTP APIs. `C` is its connection, `A` its action, and `Input` a catalog entry as
 * `connectionShape` parses it. Callers pass a channel only its own connections, calls and actions.
 */
export interface Channel<C = Connection, A extends Action = Action, Input = object> {
  /** The catalog key that selects the channel, and the `channel` field of its connections and actions. */
  readonly name: string;
  /** Completes "Use it through …" in the hint for a call of the wrong kind. */
  readonly usage: string;
  /** The names of the MCP tools in its `tool.ts`. The tool of an operation with such a name gets the prefix `op_`. */
  readonly toolNames: readonly string[];
  /** Optional keys of a catalog entry: `name`, and any that only this channel accepts beside it, such as `env`. */
  readonly connectionShape: z.ZodRawShape;
  /** The calls that agents can make. Empty if the channel is usable through operations only. */
  readonly callKinds: readonly CallKind<C, A>[];
  readonly operationKind: OperationKind<C, A>;
  /**
   * Identifies the server of a connection that `via` names, as a part of a secret's destination. Vaults store the text.
   * Null if `via` may not name this channel's connections.
   */
  readonly jumpHostKind: { describeServer(connection: C): string } | null;
  /** Whether its executor may read the operator's keys that sign orders and decrypt reports. */
  readonly usesHostKeys: boolean;
  /** The `waiting_for` of a running action. `host` means that the action can still expire undelivered. */
  readonly waitsFor: Exclude<Result["waiting_for"], "approval" | undefined>;

  /** Returns the paths in `input` whose contents `buildConnections` needs in `context.files`. */
  listReferencedFiles(input: Input): string[];
  /**
   * Returns the connection that `input` defines, or the members of a fleet (see `catalog/fleet.ts`). Does not throw:
   * it reports validation errors to `context.location`, and the catalog then discards the result.
   */
  buildConnections(input: Input, context: BuildContext): BuiltConnection<C>[];
  /** Returns each use of a secret by `connection`, without its jump hosts. The executor can read no other secret. */
  listSecretBindings(connection: C): SecretBinding[];
  /** Returns the targets of `connection` that receive one of `secretNames`, for rotation. */
  listCredentialUses(connection: C, secretNames: string[]): CredentialUse[];
  /** Returns what `connection` reaches and admits, for grant prompts, `describe` and diffs. */
  describeScope(connection: C): ScopeView;
  /** Appends to `diff` a sentence for each setting that differs. `before` is undefined for a new connection. */
  diffConfig(before: C | undefined, after: C, diff: CatalogDiff): void;
  /** Returns a predicate, such as "allows **, …", for each valid but risky setting of `connection`. */
  listWarnings(connection: C): string[];
  /**
   * Returns the narrowest rule that admits the `out_of_scope` call whose `summarizeCall` is `summary`, or undefined if
   * no rule safely does. An agent wrote `summary`. May throw a `SealpostError`, which has the effect of undefined.
   */
  suggestRule(connection: C, summary: string): SuggestedRule | undefined;

  /** Returns everything in `action` that its approver must see beyond the plan's `target` and `detail`. */
  describeAction(action: A): ApprovalView;
  /** Returns a JSON value that covers all that `action` sends. An approval is bound to its hash. */
  getActionDigestInput(action: A): unknown;
  /** Returns whether `action` changes nothing at its target, so that it is safe to cancel and to repeat. */
  isReadOnly(action: A): boolean;
  /**
   * Returns whether `plan`, which needs approval, may open or use an approval window, and what the window keeps. For an
   * operation, `plan.rule` is its name. Has no side effect.
   */
  getWindowPolicy(plan: AdmittedAction<A>): WindowPolicy;
  /** Returns what a denial of `action` blocks, such as its method and path or its tool, matched as loosely as `ask`. */
  getDenialTarget(action: A): DenialTarget;

  /** Imports the channel's executor.ts, which only the daemon needs, and returns `createExecutor(environment)`. */
  loadExecutor(environment: ExecutorEnvironment): Promise<Executor<A>>;
}

/** One kind of call. A channel may have several. */
export interface CallKind<C = Connection, A = Action, Call = ChannelCall> {
  /** Validates the types of a call at the agent socket. Its `kind` literal is unique among all channels. */
  readonly schema: z.ZodObject<{ kind: z.ZodLiteral<string> }>;
  /** Null if every call names its connection. */
  readonly router: CallRouter<C, Call> | null;
  /**
   * Matches `call` and its nonempty `body` against the rules of `connection`, and returns the canonical action. Has no
   * side effect. Throws a `SealpostError`: `out_of_scope`, `invalid_request`, `too_large` or `use_elevation`.
   */
  planCall(connection: C, call: Call, body: Body | undefined): AdmittedAction<A>;
  /** Returns one line for the audit record of a `call` that has no plan. Does not throw, whatever its values. */
  summarizeCall(call: Call): string;
  /** Returns how to read the body of `call`, or undefined if it is opaque bytes. */
  createBodyDecoder(call: Call): BodyDecoder | undefined;
}

/** Selects the connection of a call that names none, as a request through `sp run` does. */
export interface CallRouter<C, Call> {
  /** Returns the one among `candidates` whose rules apply to `call`. Throws `out_of_scope` if none or several do. */
  selectConnection(candidates: C[], call: Call, body: Body | undefined): C;
  /** Returns whether `call` addresses the target of `connection`, to attribute a refusal. Does not throw. */
  matchesTarget(connection: C, call: Call): boolean;
}

/** Processes a request body while it is uploaded. */
export interface BodyDecoder {
  /** The compressions that the call declares, in lower case and in the order of their application. */
  readonly contentCodings: string[];
  /** Receives the decoded chunks. `Body.overrideFree` is true if it has found nothing. */
  readonly scanner: BodyScanner | undefined;
  /** Returns the payload bytes in `chunk`. Throws `invalid_request` if the framing is malformed. */
  decodeChunk(chunk: Buffer): Buffer;
  /** Updates the call to describe the decoded body. Throws `invalid_request` if the body is incomplete. */
  finish(): void;
}

export interface BodyScanner {
  readonly found: boolean;
  push(chunk: Buffer): void;
}

/** How a channel's operations are written and planned. `Input` is an operation as `shape` parses it. */
export interface OperationKind<C = Connection, A = Action, Template = ActionTemplate, Input = object> {
  /** The operation key that holds the action, such as `request`. Unique among all channels. */
  readonly key: string;
  /** Optional keys of an operation: `key`, and any that apply only beside it, such as `timeout_s`. */
  readonly shape: z.ZodRawShape;
  /** Whether `approval: elevation` itself confers privilege, so that a diff lists a change to it as widening. */
  readonly elevationConfersPrivilege: boolean;
  /** Returns the operations that `connections`, the members of one catalog entry, have without being declared. */
  listBuiltInOperations(connections: C[]): BuiltInOperation<Input>[];
  /** Returns each string in `input` that may contain placeholders, for the catalog to check their types. */
  listTemplateStrings(input: Input, context: OperationContext<C>): Iterable<TemplateString>;
  /** Returns `Operation.does` for `input`. Does not throw: it reports validation errors to `context.location`. */
  buildTemplate(input: Input, context: OperationContext<C>): Template;
  /** Fills `operation.does` with the validated `values`. Throws as `CallKind.planCall` does. */
  planOperation(connection: C, operation: Operation<Template>, values: Record<string, ParamValue>): PlannedAction<A>;
  /** Returns all of `template` as one phrase, for diffs. */
  describeTemplate(template: Template): string;
  /** Returns a predicate for each valid but risky setting of `operation`. */
  listWarnings(operation: Operation<Template>): string[];
}

export interface BuildContext {
  identity: ConnectionIdentity;
  /** The contents of the files that `listReferencedFiles` returned, by path. */
  files: Record<string, string>;
  /** What the channel stored for this entry with `ChannelServices.savePin`. Only the daemon's catalog has it. */
  pin?: unknown;
  /** The location of the catalog entry. */
  location: CatalogLocation;
}

export interface BuiltConnection<C = Connection> {
  connection: C;
  /** The location of the mapping that holds its `via` key. */
  location: CatalogLocation;
}

export interface OperationContext<C = Connection> {
  /** The operation's connection, or the members of its fleet. */
  connections: [C, ...C[]];
  approval: Operation["approval"];
  /** The parameters that the catalog file declares. */
  declaredParamNames: string[];
  params: ParamSpecs;
  /** The location of the operation. */
  location: CatalogLocation;
}

export interface BuiltInOperation<Input = object> {
  name: string;
  summary: string;
  approval: Operation["approval"];
  input: Input;
}

/**
 * Where a parameter's value is inserted, which decides the permitted types. `json` is a whole or partial JSON string,
 * `code` a part of a query language's text, `field` a header or query value, and `order` a parameter of an order.
 */
export type Slot = "argument" | "order" | "path" | "field" | "json" | "code";

export interface TemplateString {
  slot: Slot;
  text: string;
  location: CatalogLocation;
}

export interface ScopeView {
  /** All targets, as one phrase. */
  target: string;
  /** The servers that it reaches. A diff suggests a new name for a connection that gains one. */
  addresses: string[];
  /** Whether some rule is known to admit writes. */
  hasWriteRules: boolean;
  /** The lines of a grant prompt. Those of a fleet's members are merged, targets first. */
  targetLines: string[];
  ruleLines: string[];
  /** The channel's fields in the output of `describe`. An agent reads them, so they name no secret. */
  description: ScopeDescriptionTypes[keyof ScopeDescriptionTypes];
  /** The target's own tools, which the MCP server lists for a granted connection. */
  tools?: { name: string; description: string; inputSchema: object }[];
}

export interface ApprovalView {
  /** The headers that are sent, if the protocol has any. */
  headers: Record<string, string> | undefined;
  /** The data that is sent. The approver can read all of it. */
  body: Body | undefined;
  /** How to show `body`. The default is `text`. */
  bodyFormat?: TextFormat;
  /**
   * Labelled text, JSON, diffs and lists, which the console and the terminal both render. A prompt truncates a section
   * at `MAX_SECTION_LENGTH`, so content that can be longer must also be in `body`, which is paginated.
   */
  sections?: Section[];
  /** Other consequences, such as that an order cannot be recalled. */
  notes: string[];
  /** The resource that is addressed, without a query. A frontend learns it if the response was masked. */
  url: string | undefined;
  /** Set if the prompt must also describe the target's present state. Not for a call with a host pattern. */
  preview?: ActionPreview;
}

/** A read that the gate performs and records before it prompts for an action. Its output reaches no agent. */
export interface ActionPreview<A = Action> {
  /** Must be read-only, and must limit its output, which is buffered. */
  action: A;
  /** For the audit log. */
  detail: string;
  /** Returns the action to approve, given the masked output of `action`. That action has no `preview`. */
  applyOutput(output: { out: Buffer; data: Buffer }): A;
}
