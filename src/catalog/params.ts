// Validation of an operation's parameters and of the placeholders that use them.
import type { OperationContext, Slot, TemplateString } from "../channel-api/channel.ts";
import type { CatalogLocation } from "../channel-api/location.ts";
import type { ParamSpecs } from "../channel-api/types.ts";
import { isInert, isPattern, type ParamSpec, PLACEHOLDER } from "../host-protocol/params.ts";
import { ELEVATION_FIELDS } from "./describe.ts";
import type { OperationInput, ParamInput } from "./schema.ts";

const PARAM_TYPE_HINT =
  "Give one type: {enum: [a, b]}, {pattern: '[a-z]+'}, {integer: {min: 1, max: 9}}, {boolean: true}, " +
  "{artifact: true} or {text: {maxLength: 200}}.";

/** Returns the valid parameters of `operation`, and reports the others under `location`. */
export function buildParams(operation: OperationInput, location: CatalogLocation): ParamSpecs {
  const specs: ParamSpecs = {};
  for (const [name, input] of Object.entries(operation.params ?? {})) {
    if (operation.approval === "elevation" && Object.hasOwn(ELEVATION_FIELDS, name)) {
      location.getChild(name).addError("An elevation has a field of this name. Rename the parameter.");
    }
    const spec = buildParam(input, location.getChild(name));
    if (spec) specs[name] = spec;
  }
  return specs;
}

/** Checks that each placeholder names a parameter whose type suits its slot, and that `templates` use each parameter. */
export function checkPlaceholders(
  summary: string,
  templates: Iterable<TemplateString>,
  { params, declaredParamNames, location }: OperationContext,
): void {
  resolvePlaceholders(summary, params, location.getChild("summary"));
  const unusedNames = new Set(declaredParamNames);
  for (const template of templates) {
    for (const [name, spec] of resolvePlaceholders(template.text, params, template.location)) {
      unusedNames.delete(name);
      const mismatch = describeSlotMismatch(spec, template.slot);
      if (mismatch) location.getChild("params", name).addError(mismatch);
      if ("text" in spec && template.slot === "code") {
        template.location.addError(
          `{${name}} is free text, and would become a part of the query's syntax. Pass it as a variable.`,
        );
      }
    }
  }
  for (const name of unusedNames) {
    location.getChild("params", name).addError(`Nothing uses it. Write "{${name}}", in quotes, or remove it.`);
  }
}

function buildParam(input: ParamInput, location: CatalogLocation): ParamSpec | undefined {
  const { type, min, max, maxLength, ...typeFields } = input;
  const typeNames = new Set([...Object.keys(typeFields), ...(type ? [type] : [])]);
  const [typeName] = typeNames;
  const hasUnexpectedRange = typeName !== "integer" && (min ?? max) !== undefined;
  const hasUnexpectedLength = typeName !== "text" && typeName !== "pattern" && maxLength !== undefined;
  if (typeNames.size !== 1 || hasUnexpectedRange || hasUnexpectedLength) return location.addError(PARAM_TYPE_HINT);
  if (typeFields.enum) return { enum: [...new Set(typeFields.enum)] };
  if (typeName === "boolean") return { boolean: true };
  if (typeName === "artifact") return { artifact: true };
  if (typeName === "text") {
    const limit = typeof typeFields.text === "object" ? typeFields.text.maxLength : maxLength;
    return limit ? { text: { maxLength: limit } } : location.addError("Give its limit: {text: {maxLength: 200}}.");
  }
  if (typeFields.pattern === undefined) {
    const range = typeof typeFields.integer === "object" ? typeFields.integer : { min, max };
    if (range.min !== undefined && range.max !== undefined && range.min <= range.max) {
      return { integer: { min: range.min, max: range.max } };
    }
    return location.addError("Give its range, lowest first: {integer: {min: 1, max: 9}}.");
  }
  if (isPattern(typeFields.pattern)) return { pattern: typeFields.pattern, ...(maxLength && { maxLength }) };
  return location
    .getChild("pattern")
    .addError("It is not an RE2 pattern. Check its brackets; RE2 has no lookaround or \\1.");
}

/** Returns the parameters that `text` uses, and reports each placeholder that is not in `params` at `location`. */
function resolvePlaceholders(text: string, params: ParamSpecs, location: CatalogLocation): [string, ParamSpec][] {
  const usedParams: [string, ParamSpec][] = [];
  for (const { 1: name = "", index } of text.matchAll(PLACEHOLDER)) {
    const spec = Object.hasOwn(params, name) ? params[name] : undefined;
    // `${HOME}` and curl's `%{http_code}` are the program's own syntax.
    const isProgramSyntax = /[$%]/.test(text[index - 1] ?? "");
    if (spec) {
      usedParams.push([name, spec]);
    } else if (!isProgramSyntax) {
      location.addError(`{${name}} is not in params. Add it there, or write { ${name} } to mean the braces.`);
    }
  }
  return usedParams;
}

function describeSlotMismatch(spec: ParamSpec, slot: Slot): string | undefined {
  const isInJson = slot === "json" || slot === "code";
  if ("text" in spec && !isInJson) return "text can fill only a value in json. Use enum or pattern here.";
  if ("artifact" in spec && slot !== "order") return "artifact is for a host's orders. Use pattern here.";
  if (isInJson || slot === "field") return undefined;
  if ("enum" in spec && !spec.enum.every(isInert)) {
    return "A value is empty, starts with -, or holds a . or .. segment or a hidden character. Remove that value.";
  }
  const mayResembleOption = "integer" in spec && spec.integer.min < 0 && slot !== "path";
  return mayResembleOption ? "A negative number would be read as an option. Raise min to 0." : undefined;
}
