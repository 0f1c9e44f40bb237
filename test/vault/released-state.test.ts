// The programs of release 0.1.0 wrote these files, with a passphrase in NFD. Never write them again.

import { execFileSync } from "node:child_process";
import { createPrivateKey } from "node:crypto";
import { chmodSync, cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { openReport } from "../../src/channels/host/reports.ts";
import { hashBytes } from "../../src/crypto/digest.ts";
import { Secret } from "../../src/crypto/secret.ts";
import { joinSigned, signJson } from "../../src/host-protocol/signed.ts";
import { openBackup } from "../../src/vault/backup.ts";
import { loadIdentity } from "../../src/vault/identity.ts";
import { loadVault } from "../../src/vault/vault.ts";
import { canHost, createClockEnv, createMailbox, createTempDirectory, spHost, startProgram } from "../host/fixture.ts";
import { createScratchHome } from "../support/sealpost.ts";

const getSamplePath = (name) => join(import.meta.dirname, "../samples/release-0.1.0", name);
const readSample = (name) => readFileSync(getSamplePath(name), "utf8");
const passphrase = new Secret(readSample("throw-away-passphrase.txt").trim().normalize("NFC"));
const REPORT_KEY = /reportKey: "(.*?)"/;

/** An order of the released daemon, and the released sp-host's report and heartbeat after it. */
const MAILBOX_FILES = Object.fromEntries(
  readdirSync(getSamplePath("mailbox")).map((name) => [name, readFileSync(getSamplePath(`mailbox/${name}`))]),
);
const ORDER_NAME = Object.keys(MAILBOX_FILES).find((name) => name.endsWith(".json"));
const RELEASED_ORDER = JSON.parse(MAILBOX_FILES[ORDER_NAME]);
const REPORT_NAME = `report-${RELEASED_ORDER.id}.age`;
const RELEASED_RESULT = {
  digest: hashBytes(MAILBOX_FILES[ORDER_NAME]),
  answer: { outcome: "ran", stdout: btoa("released\n") },
};

let contents;
let identity;
let machine;

beforeAll(async () => {
  identity = await loadIdentity(getSamplePath("home/identity.age"), passphrase);
  contents = await loadVault(getSamplePath("home/vault.age"), identity);
  machine = createScratchHome();
  cpSync(getSamplePath("home"), machine.home.dir, { recursive: true });
  chmodSync(machine.home.dir, 0o700);
  writeFileSync(machine.passphraseFile, readSample("throw-away-passphrase.txt"));
  expect(await machine.asOperator(["unlock"])).toMatchObject({ code: 0, stderr: "" });
});
afterAll(() => machine.close());

function copyHostDirectory() {
  const directory = join(createTempDirectory(), "sealpost");
  cpSync(getSamplePath("host"), directory, { recursive: true });
  execFileSync("chmod", ["-R", "go-w", directory]);
  return directory;
}

function openSampleReport(encryptedReport) {
  const keys = { signing: new Secret(contents.hostKeys.signing), reading: new Secret(contents.hostKeys.reading) };
  return openReport(encryptedReport, keys, {
    hostName: "edge-07",
    reportKey: REPORT_KEY.exec(contents.catalog.text)[1],
  });
}

test("the vault keeps every value, key and connection when this release saves it", async () => {
  expect(Object.fromEntries(contents.secrets.map(({ name, value }) => [name, value]))).toEqual({
    NODE_ENV: "production",
    DB_HOST: "localhost",
    DB_PASSWORD: "postgres",
    SHOP_TOKEN: "throw-away-token-0001",
    deploy: expect.stringContaining("PRIVATE KEY"),
  });
  const saved = await loadVault(machine.home.vault, identity);
  expect(saved.audit.head.seq).toBeGreaterThan(contents.audit.head.seq);
  expect(saved).toMatchObject({ ...contents, audit: { keys: contents.audit.keys } });
});

test("the backup has the vault's contents", async () => {
  const backup = await openBackup(readFileSync(getSamplePath("backup.age")), passphrase, "backup.age");
  expect(backup).toMatchObject({ ...contents, audit: { keys: contents.audit.keys } });
});

test("the log verifies, and begins with every record that the release read from it", async () => {
  expect(await machine.sp(["audit", "verify"])).toMatchObject({ code: 0 });
  const expected = JSON.parse(readSample("records.json"));
  const { stdout } = await machine.asOperator(["audit", "log", "--json"]);
  expect(JSON.parse(stdout).slice(0, expected.length)).toEqual(expected);
});

test("the daemon's host state still has the last report", async () => {
  const { stdout } = await machine.asOperator(["host", "list", "--json"]);
  expect(JSON.parse(stdout)).toMatchObject([{ connection: "edge-prod", stage: "commands" }]);
});

test.runIf(canHost)("sp-host runs an order with the stored enrolment, and continues the stored state", async () => {
  const directory = copyHostDirectory();
  const [, reportKey] = REPORT_KEY.exec(contents.catalog.text);
  // The host rejects an order that expired before the latest time in its state, so the clock starts there.
  const state = JSON.parse(readSample("host/state/state.json"));
  const order = {
    version: 1,
    host: "edge-07",
    reportKey,
    id: "after-upgrade",
    operation: "mark",
    params: { word: "again" },
    approver: "operator",
    issuedAt: new Date(state.latestTime).toISOString(),
    expiresAt: new Date(state.latestTime + 300_000).toISOString(),
  };
  const input = joinSigned(signJson(createPrivateKey(contents.hostKeys.signing), "order@sealpost", order));
  const env = createClockEnv(state.latestTime - Date.now());
  const { stdout } = await startProgram([process.execPath, spHost, "--dir", directory, "exec"], { input, env });

  const report = await openSampleReport(stdout);
  expect(report.order.answer).toMatchObject({ outcome: "ran", stdout: btoa("again\n") });
  expect(report.sequence).toBeGreaterThan(state.sequence);
  expect(report.recent.slice(0, state.recent.length)).toEqual(state.recent);
});

test("the released sp-host's report and heartbeat open", async () => {
  expect((await openSampleReport(MAILBOX_FILES[REPORT_NAME])).order).toMatchObject(RELEASED_RESULT);
  expect((await openSampleReport(MAILBOX_FILES["status.age"])).facts).toMatchObject({ operations: { mark: {} } });
});

test.runIf(canHost)("a poll runs the released daemon's order, and repeats a stored report without a run", async () => {
  const [directory, mailbox] = [copyHostDirectory(), createMailbox()];
  const enrolment = { ...JSON.parse(readSample("host/host.json")), mailbox: mailbox.path };
  writeFileSync(join(directory, "host.json"), JSON.stringify(enrolment));
  // The log has the fields of the order that the stored state has already run.
  const { digest: _, ...finishedOrder } = JSON.parse(readSample("host/state/log.jsonl").split("\n")[0]).order;
  const { message, signature } = signJson(createPrivateKey(contents.hostKeys.signing), "order@sealpost", finishedOrder);
  mailbox.put({
    ...MAILBOX_FILES,
    [REPORT_NAME]: null,
    [`order-${finishedOrder.id}.json`]: message,
    [`order-${finishedOrder.id}.json.sig`]: signature,
  });
  const env = createClockEnv(Date.parse(RELEASED_ORDER.issuedAt) - Date.now());
  expect(await startProgram([process.execPath, spHost, "--dir", directory, "poll"], { env })).toMatchObject({
    code: 0,
  });

  expect((await openSampleReport(mailbox.read(REPORT_NAME))).order).toMatchObject(RELEASED_RESULT);
  const storedReport = JSON.parse(readSample(`host/state/orders/${finishedOrder.id}`)).report;
  expect(mailbox.read(`report-${finishedOrder.id}.age`).toString("base64")).toBe(storedReport);
});
