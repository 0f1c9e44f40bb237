// Reads one order or signer list from standard input. The report goes to standard output.
import { SealpostError } from "../errors/errors.ts";
import { ORDER_MAX_BYTES } from "../host-protocol/order.ts";
import { splitSigned } from "../host-protocol/signed.ts";
import { asObject, parseJson } from "../system/json.ts";
import { Host } from "./host.ts";
import { createReport, executeOrder, replaceSigners, verifyHostOrder } from "./orders.ts";

export async function executeFromStdin(directory: string): Promise<Buffer> {
  // Read all input before acquiring the lock, so that a stalled sender blocks no other process.
  let input = Buffer.alloc(0);
  for await (const chunk of process.stdin) {
    input = Buffer.concat([input, chunk]);
    if (input.length > 2 * ORDER_MAX_BYTES) break;
  }
  // sudo forwards the sender's signals. Exiting on one would leave the program running with no timeout and no report.
  for (const signal of ["SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGTSTP", "SIGALRM", "SIGUSR2"]) {
    process.on(signal, () => undefined);
  }
  const host = new Host(directory);
  const signed = splitSigned(input);
  const isSignerList = "signers" in asObject(parseJson(signed.message.toString()));
  try {
    if (!isSignerList) return await executeOrder(host, verifyHostOrder(host, signed));
    replaceSigners(host, signed);
    return await createReport(host);
  } catch (error) {
    if (error instanceof SealpostError) host.appendLog("refused", `standard input: ${error.message}`);
    throw error;
  } finally {
    host.saveState();
  }
}
