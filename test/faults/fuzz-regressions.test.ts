// Regression tests for inputs that the fuzzers found.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { unescape as decode } from "node:querystring";
import { PassThrough } from "node:stream";
import { expect, test } from "vitest";
import { splitUrl } from "../../src/channels/http/path.ts";
import { formatKeyLine, signMessage, verifyMessage } from "../../src/host-protocol/sshsig.ts";
import { Wire } from "../../src/protocol/wire.ts";
import { Scheduler } from "../../src/system/scheduler.ts";

test("after a frame that is too large, a wire delivers nothing more, and nothing twice", async () => {
  const [socket, scheduler, kinds] = [new PassThrough(), new Scheduler(), []];
  const onFrame = (kind) => {
    kinds.push(kind);
    if (kind === 0) scheduler.chargeTime(1);
  };
  new Wire(socket, onFrame, 40).scheduler = scheduler;
  const bytes = Buffer.alloc(35);
  bytes[13] = 14;
  bytes[18] = 1;
  for (let offset = 0; offset < bytes.length; offset += 14) socket.write(bytes.subarray(offset, offset + 14));
  await once(socket.end(), "close");
  expect(kinds).toEqual([0, 14]);
});

test("a signature's armour is refused where ssh-keygen would refuse it, but may have CRLF", () => {
  const { privateKey } = generateKeyPairSync("ed25519");
  const message = Buffer.from("an order\n");
  const armoured = signMessage(privateKey, "order@sealpost", message);
  const isValid = (text) => verifyMessage([formatKeyLine(privateKey)], "order@sealpost", message, text);
  expect([armoured, armoured.replaceAll("\n", "\r\n")].map(isValid)).toEqual([true, true]);
  const endings = ["=\n", "\n", "===\n", "==AAAA\n", "=="];
  expect(endings.filter((ending) => isValid(armoured.replace("==\n", ending)))).toEqual([]);
});

test("a path is refused if Node's own decoder, used twice, would turn its letters into a .. segment", () => {
  const decodeTwice = (path) => decode(decode(encodeURI(path)));
  expect(decodeTwice("/ok/ＮＮ/admin%")).toBe("/ok/../admin%");
  for (const path of ["/ok/ＮＮ/admin%", "/ok/įį/admin%", "/ok/Įĉ./admin%", "/ok/aŜĮĮ/admin%", "/ok/ĥ2eĥ2e/admin%"]) {
    expect(() => splitUrl(encodeURI(path)), path).toThrow(". or .. segment");
  }
  for (const path of ["/ok/ＮＮ", "/ok/50% café（１）.pdf"])
    expect(splitUrl(encodeURI(path)).path).toBe(encodeURI(path));
});
