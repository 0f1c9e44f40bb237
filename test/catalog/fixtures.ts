import { stringify } from "yaml";
import { parseCatalog } from "../../src/catalog/parse.ts";
import { CHANNELS } from "../../src/channels/registry.ts";

export function createPublicKey(fill = 1) {
  const blob = Buffer.concat([Buffer.from("\0\0\0\x0bssh-ed25519\0\0\0\x20", "latin1"), Buffer.alloc(32, fill)]);
  return `ssh-ed25519 ${blob.toString("base64")}`;
}

export const parseCatalogText = (text, files = {}) => parseCatalog({ text, files }, CHANNELS);
export const createCatalog = (value, files = {}) => parseCatalogText(stringify(value), files);

export const createHttpConnection = (fields = {}) => ({
  purpose: "Try HTTP",
  http: { url: "https://api.test", auth: { type: "bearer", secret: "api-secret" }, ...fields },
});

export const createSshConnection = (fields = {}) => ({
  purpose: "Try SSH",
  ssh: { host: "box.test", user: "deploy", key: "box-secret", hostKey: createPublicKey(), ...fields },
});

export const createHostConnection = (fields = {}) => ({
  purpose: "Try a host",
  host: { name: "edge", mailbox: "git@git.test:edge.git", reportKey: createPublicKey(), ...fields },
});

/** Returns the error that `action` throws. */
export function catchRefusal(action) {
  try {
    action();
  } catch (error) {
    return error;
  }
  throw new Error("Expected the action to throw.");
}

/** Returns the approval mode of the plan that `action` returns, or the code of its refusal. */
export function getApprovalOrCode(action) {
  try {
    return action().approval;
  } catch (error) {
    return error.code ?? error;
  }
}
