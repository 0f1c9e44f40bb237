// Traversal of libpg-query's JSON parse tree.
import type { Reference } from "./statement-types.ts";

// biome-ignore lint/suspicious/noExplicitAny: the tree has hundreds of node types, and the traversal is generic
export type TreeNode = Record<string, any>;

/** The operators that `BETWEEN`, `IN`, `CASE x` and `JOIN USING` resolve by name, without naming them. */
const IMPLICIT_OPERATORS = ["=", "<>", "<", "<=", ">", ">="];

/** Yields each object in `root` with its key: a node type such as `FuncCall`, or a field such as `typeName`. */
export function* walkTree(root: TreeNode): Generator<[key: string, node: TreeNode]> {
  const stack = [root];
  for (let parent = stack.pop(); parent; parent = stack.pop()) {
    for (const key in parent) {
      const child = parent[key];
      if (typeof child !== "object" || child === null) continue;
      stack.push(child);
      if (!Array.isArray(child)) yield [key, child];
    }
  }
}

/** Returns the last part of a qualified name. */
export function getUnqualifiedName(parts: TreeNode[] | undefined): string | undefined {
  return parts?.at(-1)?.String?.sval;
}

export function getStringConstant(node: TreeNode | undefined): string | undefined {
  return node?.A_Const?.sval && (node.A_Const.sval.sval ?? "");
}

/** Returns the objects that `node` itself names. */
export function listReferences(key: string, node: TreeNode): Reference[] {
  // A field whose type is fixed has no wrapper, so these three are recognised by their members.
  if (node.relname) return [`relation:${node.relname}`];
  if (node.funcname) return [`function:${getUnqualifiedName(node.funcname)}`];
  if (node.names) return [`type:${getUnqualifiedName(node.names)}`];
  switch (key) {
    case "ColumnRef":
      return listAttributes(node.fields.slice(1));
    case "A_Indirection":
      return listAttributes(node.indirection);
    case "A_Expr":
      return listOperators(node.kind.includes("BETWEEN") ? undefined : node.name);
    case "SubLink":
      return node.testexpr ? listOperators(node.operName) : [];
    case "SortBy":
      return node.useOp ? listOperators(node.useOp) : [];
    case "CaseExpr":
      return node.arg ? listOperators(undefined) : [];
    case "JoinExpr":
      return node.usingClause || node.isNatural ? listOperators(undefined) : [];
    case "cycle_clause":
      return listOperators(undefined);
    default:
      return [];
  }
}

function listAttributes(parts: TreeNode[]): Reference[] {
  return parts.flatMap((part): Reference[] => (part.String ? [`attribute:${part.String.sval}`] : []));
}

function listOperators(qualifiedName: TreeNode[] | undefined): Reference[] {
  const name = getUnqualifiedName(qualifiedName);
  return (name ? [name] : IMPLICIT_OPERATORS).map((operator): Reference => `operator:${operator}`);
}
