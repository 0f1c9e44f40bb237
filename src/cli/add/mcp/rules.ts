import { addRule } from "../../../catalog/edit.ts";
import { reviewCatalog } from "../../../client/catalog-review.ts";
import type { OperatorClient } from "../../../client/operator.ts";
import { SealpostError } from "../../../errors/errors.ts";
import { showReview } from "../../catalog.ts";
import { printOutput } from "../../output.ts";
import { askChoice } from "../../questions.ts";

/** Fetches the tools of the connection `name`, which has no rules yet, proposes rules, applies them and pins the tools. */
export async function proposeToolRules(daemon: OperatorClient, name: string): Promise<void> {
  const { address, liveTools } = await daemon.call("fetchMcpTools", { name }).catch((error) => {
    if (!(error instanceof SealpostError)) throw error;
    const hint = `${name} was added with no rules. Correct it and list its tools under allow and ask with \`sp config edit\`.`;
    throw new SealpostError(error.code, error.message, hint);
  });
  const readNames = liveTools.filter((tool) => tool.isReadOnlyHint).map((tool) => tool.name);
  const otherNames = liveTools.filter((tool) => !tool.isReadOnlyHint).map((tool) => tool.name);
  printOutput(`Read-only, as the server claims: ${readNames.join(", ") || "none"}`);
  printOutput(`Other tools: ${otherNames.join(", ") || "none"}`);
  const policy = await askChoice("Which tools may agents use?", [
    { value: "proposed", label: "Allow the read-only ones, and ask me for each call of the others" },
    { value: "reads", label: "Only the read-only ones" },
    { value: "ask", label: "All, and ask me for each call" },
  ]);
  const rules = {
    proposed: { allow: readNames, ask: otherNames },
    reads: { allow: readNames, ask: [] },
    ask: { allow: [], ask: [...readNames, ...otherNames] },
  }[policy];
  const source = await daemon.call("catalog");
  for (const list of ["allow", "ask"] as const) {
    // `addRule` writes a list that the entry lacks as `currentRules` followed by `rule`.
    const [rule, currentRules] = [rules[list].at(-1), rules[list].slice(0, -1)];
    if (rule !== undefined) source.text = addRule(source.text, name, { path: ["mcp"], list, rule, currentRules });
  }
  const review = await reviewCatalog(daemon, source);
  await daemon.call("apply", { source, base: review.base, adding: true });
  await daemon.call("pinMcpTools", { name, pin: { address, tools: liveTools } });
  showReview(review);
}
