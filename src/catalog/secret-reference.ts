// References to items in external secret stores. A file that others edit supplies them, so each has a strict syntax.
import { createInvalidRequestError } from "../errors/errors.ts";
import { escapeInvisible } from "../system/text.ts";

const MAX_REFERENCE_LENGTH = 512;

/** It cannot start with `-`, which a CLI would read as an option, nor be `.` or `..`. */
const SEGMENT = String.raw`(?![- ]|\.\.?(?:[/#]|$))[\p{L}\p{M}\p{N}_ .@+=,:()-]+(?<! )`;
/** The characters that 1Password supports. They exclude `$`, after which `op` substitutes an environment variable. */
const OP_SEGMENT = String.raw`[\w .-]+`;
const FIELD = String.raw`[\p{L}\p{M}\p{N}_ .-]+`;

const SYNTAXES = {
  op: {
    usage: "op://VAULT/ITEM/[SECTION/]FIELD",
    pattern: new RegExp(String.raw`^(?<path>${OP_SEGMENT}(?:/${OP_SEGMENT}){2,3}(?:\?ssh-format=openssh)?)$`, "u"),
  },
  bw: { usage: "bw://ITEM[#FIELD]", pattern: new RegExp(`^(?<path>${SEGMENT})(?:#(?<field>${FIELD}))?$`, "u") },
  pass: {
    usage: "pass://PATH[#all]",
    pattern: new RegExp(`^(?<path>${SEGMENT}(?:/${SEGMENT})*)(?:#(?<field>all))?$`, "u"),
  },
  vault: {
    usage: "vault://MOUNT/PATH#FIELD",
    pattern: new RegExp(`^(?<path>${SEGMENT}(?:/${SEGMENT})+)#(?<field>${FIELD})$`, "u"),
  },
};

export type StoreScheme = keyof typeof SYNTAXES;

export interface SecretReference {
  scheme: StoreScheme;
  /** Everything between `://` and `#`. */
  path: string;
  field: string | undefined;
}

/** Throws `invalid_request` for an invalid `text`. The message omits `text`, which could be a pasted secret. */
export function parseSecretReference(text: string): SecretReference {
  const scheme = (Object.keys(SYNTAXES) as StoreScheme[]).find((candidate) => text.startsWith(`${candidate}://`));
  if (!scheme) {
    const usages = Object.values(SYNTAXES).map(({ usage }) => usage);
    throw createInvalidRequestError(
      "This is not a reference to a secret store.",
      `Write one of: ${usages.join(", ")}.`,
    );
  }
  const { usage, pattern } = SYNTAXES[scheme];
  const isDisplayable = text.length <= MAX_REFERENCE_LENGTH && escapeInvisible(text) === text;
  const { path, field } = (isDisplayable && pattern.exec(text.slice(`${scheme}://`.length))?.groups) || {};
  if (path !== undefined) return { scheme, path, field };
  throw createInvalidRequestError(
    `This reference is not of the form ${usage}, in at most ${MAX_REFERENCE_LENGTH} characters.`,
    "Use the ID of an item whose name starts with - or has special characters.",
  );
}
