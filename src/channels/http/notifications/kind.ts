import * as z from "zod";
import { getSettings } from "../../../catalog/diff-fields.ts";
import { defineMapping, secretNameSchema, textSchema } from "../../../catalog/schema-fields.ts";
import type { BuildContext } from "../../../channel-api/channel.ts";
import type { NotificationKind } from "../../../channel-api/notifications.ts";
import { hashValue } from "../../../crypto/digest.ts";
import { buildEndpoint, listReferencedFiles, parseSecureUrl } from "../build.ts";
import { endpointSchema } from "../schema.ts";
import { getEndpointDestination, listEndpointBindings } from "../secret-bindings.ts";
import type { HttpNotificationTarget } from "./types.ts";

/** The origin of an endpoint whose URL is a secret. The sender replaces it, and the name never resolves. */
const PLACEHOLDER_ORIGIN = "https://url-secret.invalid";

const { auth, ca, private: isPrivate, insecure, proxy } = endpointSchema.shape;
const schema = defineMapping({
  type: z.enum(["ntfy", "slack", "webhook"]),
  url: textSchema.optional().describe("The URL that receives each POST. For ntfy, the topic's URL"),
  urlSecret: secretNameSchema.optional().describe("The name of a stored secret that holds the URL, in place of url"),
  auth,
  ca,
  private: isPrivate,
  insecure,
  proxy,
});

type NotificationInput = z.output<typeof schema>;

export const notificationKind: NotificationKind<HttpNotificationTarget, NotificationInput> = {
  schema,
  listReferencedFiles: ({ ca }) => listReferencedFiles({ http: { url: PLACEHOLDER_ORIGIN, ca } }),
  buildTarget,
  sendMessage: async (...args) => (await import("./send.ts")).sendMessage(...args),
};

function buildTarget(
  { type, url, urlSecret, ...transport }: NotificationInput,
  { files, location }: Omit<BuildContext, "identity">,
): HttpNotificationTarget | undefined {
  if ((url === undefined) === (urlSecret === undefined)) return location.addError("Give either url or urlSecret.");
  if (urlSecret && transport.auth) {
    // Replacing the value of `urlSecret` would redirect the secret of `auth` without passing the redirect guard.
    return location.getChild("auth").addError("A secret URL is itself the credential. Remove auth, or use url.");
  }
  const parsedUrl = parseSecureUrl(url ?? PLACEHOLDER_ORIGIN, transport, location.getChild("url"));
  if (parsedUrl?.hostname === "hooks.slack.com") {
    return location.getChild("url").addError("A Slack webhook's URL is a credential. Store it, and use urlSecret.");
  }
  if (url && type === "ntfy" && parsedUrl?.pathname === "/") {
    return location.getChild("url").addError("End the URL with the topic, as in https://ntfy.example.com/approvals.");
  }
  const endpoint = parsedUrl && buildEndpoint({ ...transport, url: parsedUrl.origin }, files, location);
  if (!endpoint) return undefined;
  const uses = urlSecret ? [{ name: urlSecret, role: "URL", writable: false }] : listEndpointBindings(endpoint);
  const origin = urlSecret ? "its own URL" : endpoint.origin;
  // The prefix keeps these destinations distinct from those of any connection, past or future.
  const destination = `notifications to ${getEndpointDestination({ ...endpoint, origin })}`;
  return {
    type,
    url,
    urlSecret,
    insecure: transport.insecure ?? false,
    endpoint,
    destination: url ?? `the URL in the secret ${urlSecret}`,
    settings: getSettings({ ...transport, ca: endpoint.ca && hashValue(endpoint.ca) }),
    bindings: uses.map(({ name, role, writable = false }) => ({ name, destination, role, writable })),
  };
}
