// The key file of an unattended exporter: the private key that decrypts records, and the public key that verifies them.
import { createPrivateKey } from "node:crypto";
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import type { Command } from "commander";
import * as z from "zod";
import type { ReaderKeys } from "../../audit/keys.ts";
import { readStatement } from "../../audit/statement.ts";
import { createInvalidRequestError } from "../../errors/errors.ts";
import { hardenProcess } from "../../platform/harden.ts";
import { encodeJsonLine } from "../../system/json.ts";
import { createFileError, readText, writeNewFile } from "../files.ts";
import { withDaemon } from "../operator.ts";
import { printNotice, printOutput } from "../output.ts";

const READER_KEY_FORMAT = "sealpost-audit-reader/1";

const keyFileSchema = z.object({
  format: z.literal(READER_KEY_FORMAT),
  signer: z.string(),
  reading: z.string().refine((pem) => createPrivateKey(pem).asymmetricKeyType === "x25519"),
});

export async function saveReaderKey(command: Command, file: string): Promise<void> {
  if (existsSync(file)) throw createFileError(file, "written", { code: "EEXIST" });
  const keys = await withDaemon(command, (daemon) => daemon.call("exportReaderKeys", { file: resolve(file) }));
  writeNewFile(file, encodeJsonLine({ format: READER_KEY_FORMAT, ...keys }));
  printOutput(`Saved the reader key in ${file}. Pass it to \`sp audit log\` with --key-file.`);
  printNotice("It reads every past and future record, and cannot be revoked. Keep it where agents cannot read it.");
}

export async function loadReaderKey(file: string): Promise<ReaderKeys> {
  hardenProcess();
  const keys = readStatement(keyFileSchema, await readText(file));
  if (keys) return keys;
  throw createInvalidRequestError(`${file} is not a reader key.`, "Create one with `sp audit reader-key FILE`.");
}
