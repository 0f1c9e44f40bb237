import { OperatorClient } from "../../client/operator.ts";
import type { VaultHealth } from "../../daemon/operator/vault-health.ts";
import { WIRE_VERSION } from "../../protocol/messages.ts";
import type { Status } from "../../protocol/views.ts";
import type { Home } from "../../system/home.ts";
import { formatCount } from "../../system/text.ts";
import { type CheckResult, createProblemResult, createWarningResult } from "./check-result.ts";

/** Returns undefined if `status` shows no daemon of this version. */
export async function fetchVaultHealth(home: Home, status: Status | undefined): Promise<VaultHealth | undefined> {
  if (status?.version !== WIRE_VERSION) return undefined;
  return (await OperatorClient.connect(home)).callAndClose("getVaultHealth");
}

/** Returns no result if there is nothing to report. */
export function checkSecrets(home: Home, health: VaultHealth | undefined): CheckResult[] {
  if (!health) return [];
  const { hasPendingWrites, settings, unmaskedCount } = health;
  return [
    hasPendingWrites &&
      createProblemResult(
        "A new secret value exists only in the daemon's memory, because the vault cannot be written.",
        `Free some disk space for ${home.dir} before the machine restarts.`,
      ),
    settings.length > 0 &&
      createWarningResult(
        `These look like settings, not secrets: ${settings.join(", ")}.`,
        "Remove each with `sp secret remove NAME`, so that its value is not masked in output.",
      ),
    unmaskedCount > 0 &&
      createWarningResult(
        `The vault holds ${formatCount(unmaskedCount, "secret")} too short or too common to mask.`,
        "`sp secret list` marks each as unmasked. Replace it with a longer, random value.",
      ),
  ].filter((result) => result !== false);
}
