import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { getLayer } from "../catalog/layers.ts";
import type { LayerSource } from "../catalog/types.ts";
import { type Review, reviewCatalog } from "../client/catalog-review.ts";
import type { OperatorClient } from "../client/operator.ts";
import { hashValue } from "../crypto/digest.ts";
import { createInvalidRequestError, SealpostError } from "../errors/errors.ts";
import { quoteArgv } from "../system/shell-quoting.ts";
import { confirmAndApply, readCatalog } from "./catalog.ts";
import { readText, writeNewFile } from "./files.ts";
import { printNotice, printOutput, printWarnings } from "./output.ts";
import { askYes } from "./questions.ts";

const NO_TERMINAL_HINT = "Run this in a terminal, or use `sp config` and `sp apply`.";

/**
 * Opens the layer `layerName`, or the earlier `draftFile`, in the user's editor, and applies the result. The draft stays on
 * disk unless it was applied or is unchanged.
 */
export async function editCatalog(
  daemon: OperatorClient,
  draftFile: string | undefined,
  layerName?: string,
): Promise<void> {
  const activeSource = await daemon.call("catalog");
  const original = getLayer(activeSource, layerName);
  const file = draftFile === undefined ? createDraft(original.text) : resolve(draftFile);
  if (draftFile !== undefined) await readText(file);
  printNotice(`Editing ${file}`);
  try {
    const { source, review } = await editUntilValid(daemon, file, original, layerName);
    if (source.text === original.text) {
      printOutput("The catalog is unchanged. If your editor is still open, add its --wait option to VISUAL.");
    } else {
      if (review.base !== hashValue(activeSource)) {
        printWarnings(["The catalog changed while you were editing. Applying this draft undoes that change."]);
      }
      if (original.path) printWarnings([`This changes only your copy of the layer, and not ${original.path}.`]);
      await confirmAndApply(daemon, source, review, {});
    }
  } catch (error) {
    const args = layerName ? [file, "--layer", layerName] : [file];
    printNotice(`Your draft is kept. To continue: sp config edit ${quoteArgv(args)}`);
    throw error;
  }
  if (draftFile === undefined) rmSync(dirname(file), { recursive: true, force: true });
}

function createDraft(text: string): string {
  const file = join(mkdtempSync(join(tmpdir(), "sealpost-edit-")), "sealpost.yaml");
  writeNewFile(file, text);
  return file;
}

async function editUntilValid(
  daemon: OperatorClient,
  file: string,
  { files, path }: LayerSource,
  layerName: string | undefined,
): Promise<{ source: LayerSource; review: Review }> {
  for (;;) {
    await runEditor(file);
    try {
      const source = { ...(await readCatalog(file, path ? dirname(path) : process.cwd(), files)), path };
      return { source, review: await reviewCatalog(daemon, source, layerName) };
    } catch (error) {
      if (!(error instanceof SealpostError) || error.code !== "invalid_request") throw error;
      printNotice(`${error.message}\n${error.hint}`);
      if (await askYes("Edit it again?", NO_TERMINAL_HINT, true)) continue;
      throw new SealpostError("cancelled", "The draft is not valid.", "Nothing was changed.");
    }
  }
}

/** Runs the editor through a shell, as git does, because the variable may include options. */
async function runEditor(file: string): Promise<void> {
  const editor = process.env.VISUAL || process.env.EDITOR || "vi";
  const [code, signal] = await once(
    spawn("/bin/sh", ["-c", `${editor} "$1"`, "sh", file], { stdio: "inherit" }),
    "exit",
  );
  if (code === 0) return;
  throw createInvalidRequestError(
    `The editor \`${editor}\` exited with ${signal ?? code}. Nothing was changed.`,
    "Check VISUAL and EDITOR.",
  );
}
