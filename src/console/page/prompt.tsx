import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { buildPromptRows, formatCountdown, getPromptTitle, replaceBodyPage } from "../../protocol/prompt-rows.ts";
import { buildPromptSummary } from "../../protocol/prompt-summary.ts";
import type { ApprovalPrompt, BodyView } from "../../protocol/views.ts";
import { callMethod } from "./api.ts";
import { Alert, Rows } from "./components.tsx";
import { useNow, useTask } from "./hooks.ts";
import { SectionView } from "./section.tsx";

/**
 * Renders a summary of constant size, then the buttons in `children`, then every detail of `prompt`. Whatever can
 * change while `prompt` is open is below the buttons.
 */
export function PromptView({ prompt, children }: { prompt: ApprovalPrompt; children: ComponentChildren }): JSX.Element {
  const now = useNow();
  const [page, setPage] = useState<BodyView>();
  const body = page ?? prompt.action?.body;
  const { rows, truncatedLabels } = buildPromptSummary(prompt);
  return (
    <article class={`prompt ${prompt.kind}`} aria-labelledby={`title-${prompt.id}`}>
      <header>
        <h3 id={`title-${prompt.id}`}>{getPromptTitle(prompt)}</h3>
        <span class="countdown" role="timer" aria-label="Time left">
          {formatCountdown(prompt, now)}
        </span>
      </header>
      <section class="prompt-summary" aria-label="Summary">
        <Rows rows={rows} />
        {truncatedLabels.length > 0 && (
          <p class="notice warn">
            <strong>{`Shortened: ${truncatedLabels.join(", ")}.`}</strong> Read the rest below.
          </p>
        )}
      </section>
      <div class="prompt-controls">{children}</div>
      <section class="prompt-details" aria-label="Details">
        <Rows
          rows={buildPromptRows(replaceBodyPage(prompt, page), now)}
          renderSection={(section) => (
            <>
              {section.label === "Body" && body && !body.whole && (
                <BodyPager id={prompt.id} body={body} onPage={setPage} />
              )}
              <SectionView section={section} />
            </>
          )}
        />
      </section>
    </article>
  );
}

/** Pagination controls for a `body` that is too long for its prompt. */
function BodyPager({ id, body, onPage }: { id: string; body: BodyView; onPage(page: BodyView): void }): JSX.Element {
  const task = useTask();
  const { pageIndex = -1, pageCount } = body;
  const loadPage = (index: number): void =>
    task.run(() => callMethod("readBodyPage", { id, pageIndex: index }).then(onPage));
  return (
    <div class="actions">
      <button type="button" disabled={task.busy || pageIndex <= 0} onClick={() => loadPage(pageIndex - 1)}>
        Previous page
      </button>
      <button type="button" disabled={task.busy || pageIndex + 1 >= pageCount} onClick={() => loadPage(pageIndex + 1)}>
        Next page
      </button>
      <Alert failure={task.failure} />
    </div>
  );
}
