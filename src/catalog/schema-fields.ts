// Schemas of the value types that all sections of the catalog share.
import * as z from "zod";
import { suggestSpelling } from "./messages.ts";
import { NAME_PATTERN } from "./names.ts";

export const SECRET_NAME = /^\w[\w.-]{0,127}$/;
const TOKEN_LIKE =
  /^(gh[pousr]_|github_pat_|glpat-|xox[a-z]-|[sr]k[-_](live|test|ant|proj)|npm_)(?=.*\d)(?=.*[a-z])(?=.*[A-Z]).{24,}/;

/** Returns an object schema that rejects a key outside `shape` and suggests the closest valid key. */
export function defineMapping<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  const validKeys = Object.keys(shape);
  const formatHint = (key: string): string =>
    suggestSpelling(key, validKeys) || ` The keys here are: ${validKeys.join(", ")}.`;
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === "unrecognized_keys"
        ? issue.keys.map((key) => `Unknown key.${formatHint(key)}`).join("\n")
        : undefined,
  });
}

export const textSchema = z.string().trim().min(1);
/** Any scalar, converted to a string. YAML parses `8080` as a number and `true` as a boolean. */
export const scalarSchema = z.union([z.string(), z.number(), z.boolean()]).transform(String);
export const identifierSchema = scalarSchema.pipe(textSchema);
export const secretNameSchema = z
  .string()
  .regex(SECRET_NAME, "Write a secret's name here, and store its value with sp secret set.")
  .refine(
    (value) => !TOKEN_LIKE.test(value),
    "This looks like a token. Store it with sp secret set, and write its name.",
  )
  .describe("The name of a stored secret, never its value");

/** The name of an entry in the catalog file. */
export const nameSchema = z
  .string()
  .regex(NAME_PATTERN, "A name is up to 64 letters, digits, -, _ and ., and starts with a letter or digit.");
/** A name in a call, which may be that of a fleet's member. */
export const callNameSchema = z.string().regex(/^[\w./-]{1,200}$/, "not a name from the catalog");
/** `callNameSchema` for a call that may also have the form `fleet/PATTERN`. */
export const callPatternSchema = z
  .string()
  .regex(
    /^([\w./-]{1,200}|[\w.-]{1,64}\/(?=[\w. -]*[*,!])[\w.*,! -]+)$/,
    "not a name from the catalog, or a host pattern",
  );

export const scopeShape = {
  allow: z.array(identifierSchema).nullish().describe("Rules that the session's approval covers"),
  ask: z.array(identifierSchema).nullish().describe("Rules for which a person decides each time. They win over allow"),
  deny: z.array(identifierSchema).nullish().describe("Rules for calls that are refused. They win over allow and ask"),
};
