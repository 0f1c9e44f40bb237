// Parses an OpenAPI description in YAML. The `yaml` package needs about 80 bytes of memory for each byte of input, so
// `js-yaml`, which builds no syntax tree, does the work.
import * as jsYaml from "js-yaml";
import { parseDocument } from "yaml";
import { createInvalidRequestError, SealpostError } from "../../errors/errors.ts";
import { createSyntaxError } from "../setup/format.ts";

/** The OpenAPI keywords whose values are sent to the service as text. */
const LITERAL_KEYWORDS = new Set<unknown>(["enum", "const", "default"]);
const MAX_DEPTH = 500;
/** Aliases may expand a document to this many values, or to one for each character if that is more. */
const MAX_VALUE_COUNT = 1_000_000;
/** The longest text that `normalizeYaml` accepts, in characters. */
const MAX_NORMALIZED_LENGTH = 3_000_000;

/** An unquoted number or boolean whose value prints differently from its source, such as `1.10`, `01234` or `True`. */
class SourceLiteral {
  readonly #source: string;
  readonly #value: unknown;

  constructor(source: string, value: unknown) {
    this.#source = source;
    this.#value = value;
  }

  toString(): string {
    return this.#source;
  }

  valueOf(): unknown {
    return this.#value;
  }
}

const mapTag: typeof jsYaml.mapTag = {
  ...jsYaml.mapTag,
  addPair(map, key, value) {
    const storedValue = LITERAL_KEYWORDS.has(key) ? value : unwrapLiterals(value);
    // A key is a collection in an unquoted template, such as `{{token}}`. Its aliases must not be expanded.
    const isCollection = typeof key === "object" && key !== null && !(key instanceof SourceLiteral);
    return jsYaml.mapTag.addPair(map, isCollection ? "(collection)" : String(key), storedValue);
  },
};

const SCHEMA = jsYaml.CORE_SCHEMA.withTags(
  [jsYaml.boolCoreTag, jsYaml.intCoreTag, jsYaml.floatCoreTag].map(preserveSource),
  mapTag,
  jsYaml.mergeTag,
  // Unknown tags, such as CloudFormation's `!Sub`, are ignored.
  [jsYaml.strTag, jsYaml.seqTag, mapTag].map((tag) => ({ ...tag, tagName: "", matchByTagPrefix: true })),
);

/** Under `LITERAL_KEYWORDS`, a number or boolean may be an object for which `String` returns its source text. */
export function parseDescriptionYaml(text: string): unknown {
  const maxValueCount = Math.max(MAX_VALUE_COUNT, text.length);
  const options = { schema: SCHEMA, json: true, maxDepth: MAX_DEPTH, maxTotalMergeKeys: maxValueCount };
  let description: unknown;
  try {
    description = jsYaml.load(text, options);
  } catch (error) {
    if (!(error instanceof jsYaml.YAMLException)) throw error;
    const syntaxError = createInvalidRequestError(
      `Line ${(error.mark?.line ?? 0) + 1} is not valid YAML: ${error.reason}.`,
      "Correct it, or import the description as JSON.",
    );
    if (text.length > MAX_NORMALIZED_LENGTH) throw syntaxError;
    try {
      description = jsYaml.load(normalizeYaml(text), options);
    } catch (secondError) {
      throw secondError instanceof SealpostError ? secondError : syntaxError;
    }
  }
  checkExpansion(description, maxValueCount);
  return description;
}

/** Corrects what YAML 1.2 forbids but people write: an outdented closing bracket, or an unquoted control character. */
function normalizeYaml(text: string): string {
  // With this schema each scalar keeps its text. The check for repeated keys takes quadratic time.
  const document = parseDocument(text.replace(/\r\n?/g, "\n"), { schema: "failsafe", uniqueKeys: false });
  const [error] = document.errors;
  if (error) throw createSyntaxError("YAML", error.linePos?.[0].line ?? 1);
  return document.toString({ lineWidth: 0, verifyAliasOrder: false });
}

function preserveSource(tag: jsYaml.ScalarTagDefinition): jsYaml.ScalarTagDefinition {
  return {
    ...tag,
    resolve(source, isExplicit, tagName) {
      const value = tag.resolve(source, isExplicit, tagName);
      return value === jsYaml.NOT_RESOLVED || source === String(value) ? value : new SourceLiteral(source, value);
    },
  };
}

/** Returns the plain value of a literal, or of each one in a list. It copies the list, which an alias may share. */
function unwrapLiterals(value: unknown): unknown {
  if (value instanceof SourceLiteral) return value.valueOf();
  if (!Array.isArray(value) || !value.some((item) => item instanceof SourceLiteral)) return value;
  return value.map((item) => (item instanceof SourceLiteral ? item.valueOf() : item));
}

/** Throws if `description` has more than `maxValueCount` values, counting each use of an alias. A cycle counts once. */
function checkExpansion(description: unknown, maxValueCount: number): void {
  const ancestors = new Set<object>();
  let valueCount = 0;
  const visitValue = (value: unknown): void => {
    if (++valueCount > maxValueCount || ancestors.size > MAX_DEPTH) {
      const message = `YAML aliases expand the file past ${maxValueCount} values or ${MAX_DEPTH} levels.`;
      throw new SealpostError("too_large", message, "Replace the aliases with $ref.");
    }
    if (typeof value !== "object" || value === null || ancestors.has(value)) return;
    ancestors.add(value);
    for (const child of Object.values(value)) visitValue(child);
    ancestors.delete(value);
  };
  visitValue(description);
}
