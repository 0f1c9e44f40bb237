import { execFileSync } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openReport } from "../../src/channels/host/reports.ts";
import { Secret } from "../../src/crypto/secret.ts";
import { readInvitation, verifyOrder, verifySigners } from "../../src/host-protocol/order.ts";
import { sealReport } from "../../src/host-protocol/report.ts";
import { joinSigned, signJson } from "../../src/host-protocol/signed.ts";
import { formatKeyLine } from "../../src/host-protocol/sshsig.ts";
import { hasPrograms } from "../support/requirements.ts";
import { createOperator } from "./fixture.ts";

const samples = join(import.meta.dirname, "../samples/orders/v1");
const read = (name) => readFileSync(join(samples, name));
const readSignedSample = (name) => ({ message: read(name), signature: read(`${name}.sig`) });
const reportKey = /^edge-07 (.*)$/m.exec(read("allowed_signers"))[1];
const keys = { reading: new Secret(`${read("throw-away-reading-key.pem")}`) };
const { recoveryKey, ...signer } = readInvitation(`${read("invitation.txt")}`);
const report = await openReport(read("report-sample.age"), keys, { hostName: "edge-07", reportKey });

test("the stored samples of version 1 still open", () => {
  const order = verifyOrder(readSignedSample("order-sample.json"), [signer.signingKey], { host: "edge-07", reportKey });
  expect(order.params).toEqual({ service: "cache" });
  expect(report.order).toMatchObject({ digest: order.digest, answer: { stdout: btoa("restarted\n") } });
  expect(verifySigners(readSignedSample("signers.json"), recoveryKey).signers).toEqual([signer]);
});

test.runIf(hasPrograms("age", "ssh-keygen", "bash"))("the manual's commands verify the samples", () => {
  const manual = readFileSync(join(import.meta.dirname, "../../docs/formats/orders.md"), "utf8");
  const output = execFileSync("bash", ["-ec", /```sh\n([^`]+)```/.exec(manual)[1]], { cwd: samples });
  expect(`${output}`.match(/^Good "\S+"/gm)).toEqual(['Good "order@sealpost"', 'Good "report@sealpost"']);
});

test.runIf(hasPrograms("age"))("age opens a report for two readers, on either side of each chunk's end", () => {
  const { privateKey } = generateKeyPairSync("ed25519");
  const createPaddedReport = (size) => ({ ...report, facts: { stage: "x".repeat(size) } });
  const signPaddedReport = (size) => joinSigned(signJson(privateKey, "report@sealpost", createPaddedReport(size)));
  for (const length of [65_535, 65_536, 65_537, 131_072]) {
    const size = length - signPaddedReport(0).length;
    const input = sealReport(createPaddedReport(size), privateKey, [createOperator().signer, signer]);
    const opened = execFileSync("age", ["-d", "-i", "throw-away-reading-key.txt"], { cwd: samples, input });
    expect(opened.equals(signPaddedReport(size))).toBe(true);
  }
});

test("rejects a report under another host's name, or with an error code reserved for the gate", async () => {
  const { privateKey } = generateKeyPairSync("ed25519");
  const open = (content) =>
    openReport(sealReport(content, privateKey, [signer]), keys, {
      hostName: "edge-07",
      reportKey: formatKeyLine(privateKey),
    });
  const response = { outcome: "refused", code: "locked", message: "", hint: "" };
  expect(await open(report)).toEqual(report);
  expect(await open({ ...report, host: "edge-08" })).toBeUndefined();
  expect(await open({ ...report, order: { ...report.order, answer: response } })).toBeUndefined();
  const forged = sealReport(report, privateKey, [signer]);
  expect(await openReport(forged, keys, { hostName: "edge-07", reportKey })).toBeUndefined();
});
