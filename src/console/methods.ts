import type { AuthenticationResponseJSON, RegistrationResponseJSON } from "@simplewebauthn/server";
import * as z from "zod";
import { getEnrolmentDigest } from "../approval/passphrase.ts";
import { getPhoneEnrolmentDigest, parsePasskeyName } from "../approval/phone-enrolment.ts";
import { lockDaemon } from "../client/operator.ts";
import { createInvalidRequestError } from "../errors/errors.ts";
import { fetchConnectionViews } from "./connections.ts";
import type { Login } from "./login.ts";
import { fetchUnresolvedOrders, listRunningCalls } from "./session-calls.ts";
import { acceptSuggestion, fetchSuggestion } from "./suggestions.ts";

/** A console method. `signal` aborts when the page closes the request. */
export type Method<Params, Result> = (login: Login, params: Params, signal: AbortSignal) => Result;

export function parseParams<T>(schema: z.ZodType<T>, params: unknown): T {
  const parsed = schema.safeParse(params);
  if (parsed.success) return parsed.data;
  throw createInvalidRequestError("The request's parameters are invalid.", "Check what you entered.");
}

function defineMethod<Params, Result>(schema: z.ZodType<Params>, run: Method<Params, Result>): Method<Params, Result> {
  return (login, params, signal) => run(login, parseParams(schema, params), signal);
}

export const passphraseSchema = z.object({ passphrase: z.string() });
const emptySchema = z.object({});
const idSchema = z.object({ id: z.string() });
const promptSchema = idSchema.extend({ digest: z.string() });
const windowSchema = z.object({ duration: z.union([z.int(), z.literal("command")]), scope: z.string().optional() });
const querySchema = z
  .object({
    session: z.string(),
    name: z.string(),
    outcome: z.string(),
    since: z.number(),
    until: z.number(),
    before: z.number(),
  })
  .partial();

/** Requires only that `response` is an object. The daemon validates its content. */
function createResponseSchema<T>(): z.ZodType<{ response: T }> {
  return z.object({ response: z.custom<T>((value) => typeof value === "object" && value !== null) });
}

/** The methods that a logged-in page may call. None sets a secret, and only `acceptRule` changes the catalog. */
export const METHODS = {
  lock: defineMethod(emptySchema, async ({ link }) => {
    await lockDaemon(link.home);
  }),
  unlock: defineMethod(passphraseSchema, (login, { passphrase }) => login.unlock(passphrase)),
  revoke: defineMethod(idSchema, ({ link }, params) => link.client.call("revoke", params)),
  reopen: defineMethod(idSchema, ({ link }, params) => link.client.call("reopen", params)),
  focus: defineMethod(z.object({ focused: z.boolean() }), (login, { focused }) => {
    login.focused = focused;
  }),

  approve: defineMethod(
    promptSchema.extend({ passphrase: z.string().optional(), window: windowSchema.optional() }),
    async (login, { id, digest, passphrase, window }) => {
      const { kind } = await login.link.client.call("card", { id });
      const proof = kind === "elevation" ? await login.createProof(passphrase, digest) : undefined;
      await login.link.client.call("approve", { id, digest, proof, window });
    },
  ),
  closeWindow: defineMethod(idSchema, ({ link }, params) => link.client.call("closeWindow", params)),
  dismissExpired: defineMethod(z.object({ ids: z.array(z.string()) }), ({ link }, params) =>
    link.client.call("dismissExpired", params),
  ),
  readBodyPage: defineMethod(idSchema.extend({ pageIndex: z.int() }), ({ link }, params) =>
    link.client.call("readBodyPage", params),
  ),
  deny: defineMethod(idSchema.extend({ note: z.string().optional(), retry: z.boolean() }), ({ link }, params) =>
    link.client.call("deny", params),
  ),

  suggestRule: defineMethod(idSchema, (login, { id }) => fetchSuggestion(login, id)),
  acceptRule: defineMethod(passphraseSchema.extend(idSchema.shape), (login, { id, passphrase }) =>
    acceptSuggestion(login, id, passphrase),
  ),

  passkeys: defineMethod(emptySchema, ({ link }) => link.client.call("passkeys")),
  beginEnrolment: defineMethod(
    passphraseSchema.extend({ name: z.string().optional() }),
    async (login, { passphrase, name }) => {
      const options = await login.link.client.call("beginEnrolment", {
        origin: login.origin,
        name: name && parsePasskeyName(name),
      });
      login.enrolmentProof = await login.createProof(passphrase, getEnrolmentDigest(options.challenge));
      return options;
    },
  ),
  finishEnrolment: defineMethod(
    createResponseSchema<RegistrationResponseJSON>(),
    ({ link, enrolmentProof }, { response }) =>
      link.client.call("finishEnrolment", { response, proof: enrolmentProof }),
  ),
  removePasskey: defineMethod(idSchema, ({ link }, params) => link.client.call("removePasskey", params)),
  phones: defineMethod(emptySchema, async ({ link, remoteOrigin }) => ({
    ...(await link.client.call("phones")),
    servedOrigin: remoteOrigin,
  })),
  /** Returns the URL for the QR code. The code is in its fragment, which a reverse proxy does not log. */
  createEnrolmentLink: defineMethod(passphraseSchema.extend({ name: z.string() }), async (login, params) => {
    const [name, origin] = [parsePasskeyName(params.name), login.remoteOrigin ?? ""];
    const { challenge } = await login.link.client.call("requestEnrolmentCode", { name, origin });
    const proof = await login.createProof(params.passphrase, getPhoneEnrolmentDigest(challenge, name, origin));
    const { code, expiresAt } = await login.link.client.call("issueEnrolmentCode", { proof });
    return { url: `${origin}/#enrol=${code}`, expiresAt };
  }),
  removePhone: defineMethod(idSchema, ({ link }, params) => link.client.call("removePhone", params)),
  beginApproval: defineMethod(promptSchema, ({ link, origin }, params) =>
    link.client.call("beginApproval", { ...params, origin }),
  ),
  finishApproval: defineMethod(createResponseSchema<AuthenticationResponseJSON>(), ({ link }, params) =>
    link.client.call("finishApproval", params),
  ),

  records: defineMethod(
    querySchema.extend({ timeline: z.boolean().optional() }),
    ({ log }, { timeline = false, ...query }, signal) => log.getPage(query, timeline, signal),
  ),
  activity: defineMethod(querySchema, ({ log }, query, signal) => log.getActivity(query, signal)),
  history: defineMethod(emptySchema, ({ log }, _params, signal) => log.getHistory(signal)),
  session: defineMethod(idSchema, ({ log }, { id }, signal) => log.getSession(id, signal)),
  runningCalls: defineMethod(idSchema, ({ log }, { id }, signal) => listRunningCalls(log, id, signal)),
  unresolvedOrders: defineMethod(idSchema, (login, { id }, signal) => fetchUnresolvedOrders(login, id, signal)),
  verify: defineMethod(emptySchema, async (login) => login.log.verify(await login.getWitness())),

  connections: defineMethod(emptySchema, ({ link }) => fetchConnectionViews(link.client)),
  lastUses: defineMethod(emptySchema, async ({ link, log }, _params, signal) => {
    const connectionsByName = new Map<string, string>();
    for (const { name, operations } of await fetchConnectionViews(link.client)) {
      for (const target of [{ name }, ...operations]) connectionsByName.set(target.name, name);
    }
    return log.getLastUses(connectionsByName, signal);
  }),
  hosts: defineMethod(emptySchema, ({ link }) => link.client.call("hosts", {})),
};

/** The methods whose response is a file. */
export const DOWNLOADS = {
  signedCopy: defineMethod(emptySchema, ({ log }) => log.exportSigned()),
  readableCopy: defineMethod(querySchema, ({ log }, params, signal) => log.exportReadable(params, signal)),
};
