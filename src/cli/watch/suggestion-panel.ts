import { createPassphraseProof } from "../../approval/passphrase.ts";
import type { Proposal, Suggestion } from "../../catalog/suggest.ts";
import { acceptSuggestions, buildSuggestionRows, fetchProposal } from "../../client/suggestions.ts";
import type { Secret } from "../../crypto/secret.ts";
import type { WatchLink } from "./link.ts";
import type { Panel } from "./screen.ts";

/** The rules that `sp watch` proposes for recent refusals, one at a time. */
export class SuggestionPanel {
  readonly #link: WatchLink;
  readonly #proposal: Proposal;
  #index = 0;

  private constructor(link: WatchLink, proposal: Proposal) {
    this.#link = link;
    this.#proposal = proposal;
  }

  /** Returns the panel, or a notice that says why no rule is proposed. */
  static async load(link: WatchLink): Promise<SuggestionPanel | string> {
    const proposal = await fetchProposal(link.client, link.home);
    if (proposal.suggestions.length > 0) return new SuggestionPanel(link, proposal);
    return `No rule: ${proposal.skipped[0]?.reason ?? "No recent call is out of scope."}`;
  }

  get view(): Panel {
    return {
      title: `Add this rule to the catalog?  ${this.#index + 1} of ${this.#proposal.suggestions.length}`,
      rows: buildSuggestionRows(this.#suggestion),
      keys: "y add the rule  tab next rule  esc back  l lock  q quit",
    };
  }

  get #suggestion(): Suggestion {
    return this.#proposal.suggestions[this.#index] as Suggestion;
  }

  selectNext(): void {
    this.#index = (this.#index + 1) % this.#proposal.suggestions.length;
  }

  /** Adds the rule that is shown, and returns the notice. */
  async accept(identity: Secret): Promise<string> {
    const { id } = this.#suggestion;
    await acceptSuggestions(this.#link.client, this.#proposal, [id], (digest) =>
      createPassphraseProof(identity, digest),
    );
    return "Added the rule. The agent can repeat its call.";
  }
}
