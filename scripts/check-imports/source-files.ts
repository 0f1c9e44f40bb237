import { globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { parseSync, Visitor } from "rolldown/utils";

export interface SourceFile {
  /** The paths of the imported source files, including type-only and dynamic imports. */
  imports: Set<string>;
  /** The specifiers of the imported packages, without Node's built-in modules. */
  packages: Set<string>;
  stringLiterals: Set<string>;
}

/** Parses each TypeScript file below `sourceDirectory`. Keys and `imports` are relative to that directory. */
export function readSourceFiles(sourceDirectory: string): Map<string, SourceFile> {
  const paths = globSync("**/*.{ts,tsx}", { cwd: sourceDirectory }).sort();
  return new Map(paths.map((path) => [path, parseSourceFile(path, readFileSync(join(sourceDirectory, path), "utf8"))]));
}

function parseSourceFile(path: string, text: string): SourceFile {
  const { program, errors } = parseSync(path, text);
  if (errors[0]) throw new SyntaxError(`${path}: ${errors[0].message}`);
  const file: SourceFile = { imports: new Set(), packages: new Set(), stringLiterals: new Set() };
  const addImport = ({ source }: { source: object | null }): void => {
    if (!source || !("value" in source) || typeof source.value !== "string") return;
    if (source.value.startsWith(".")) file.imports.add(join(dirname(path), source.value));
    else if (!source.value.startsWith("node:")) file.packages.add(source.value);
  };
  new Visitor({
    ImportDeclaration: addImport,
    ImportExpression: addImport,
    ExportAllDeclaration: addImport,
    ExportNamedDeclaration: addImport,
    TSImportType: addImport,
    Literal: ({ value }) => {
      if (typeof value === "string") file.stringLiterals.add(value);
    },
  }).visit(program);
  return file;
}
