import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { describe, expect, test } from "vitest";
import { Secret } from "../../src/crypto/secret.ts";
import { MAX_DERIVED_VALUES, Redactor } from "../../src/redact/redactor.ts";
import { hasPrograms } from "../support/requirements.ts";

const PASSWORD = `Kq7 it's"café$Zw9!`;
const TOKEN = "Vx81kQm3Zr7Lp0Tn5Ws9Yb2Hd6Jf4Gc";
const redactor = new Redactor([new Secret(PASSWORD), new Secret(TOKEN)]);

/** Masks `text` in one call and one byte at a time, asserts that both agree, and returns the result. */
function maskText(text) {
  const stream = redactor.createStream();
  const frames = [...Buffer.from(text)].map((byte) => stream.push(Buffer.of(byte)));
  const result = redactor.maskText(text);
  expect({ text: Buffer.concat([...frames, stream.end()]).toString(), count: stream.count }).toEqual(result);
  return result;
}

function expectMasked(form) {
  const { text, count } = maskText(`(${form})`);
  expect([text.replace(/[\r\n]/g, ""), count]).toEqual([expect.stringMatching(/^\(\[redacted\]\*+\)$/), 1]);
}

describe.runIf(hasPrograms("bash")).each(["C", "C.UTF-8"])("bash in the %s locale", (locale) => {
  test.each(['set -x; : "$1"', 'printf %q "$1"'])("masks a password printed by %s", (script) => {
    const env = { PATH: process.env.PATH, LC_ALL: locale };
    const output = execFileSync("bash", ["--norc", "-c", `exec 2>&1; ${script}`, "bash", PASSWORD], {
      env,
      encoding: "utf8",
    });
    expect(maskText(output).text).toMatch(/^[+: $']*\[redacted\]\*+'?\n?$/);
  });
});

test.each([
  ["an SQL literal", PASSWORD.replace("'", "''")],
  ["a CSV field", PASSWORD.replace('"', '""')],
  ["Python's shlex.quote", PASSWORD.replace("'", `'"'"'`)],
  ["named HTML entities", "Kq7 it&apos;s&quot;caf&eacute;&dollar;Zw9&excl;"],
  ["quoted-printable", `Kq7=20it's"caf=C3=\r\n=A9$Zw9!`],
])("masks a password written as %s", (_name, form) => {
  expectMasked(form);
});

test.each(["=\r\n", "=\n", "\x1b[0m", "\x1b[m\x1b[K\x1b[01;31m\x1b[K", "\\u001b[38;5;196m"])(
  "masks a token that %j interrupts at any index",
  (gap) => {
    for (let index = 1; index < TOKEN.length; index++) expectMasked(TOKEN.slice(0, index) + gap + TOKEN.slice(index));
  },
);

test("masks a token across the soft break of a full quoted-printable line", () => {
  const { text } = maskText(`${"a word ".repeat(9)}${TOKEN.slice(0, 12)}=\r\n${TOKEN.slice(12)}\r\n`);
  expect(text).toMatch(/^(a word ){9}\[redacted\]\*+\r\n\*+\r\n$/);
});

test("masks a token in a .dockerconfigjson at every pair of alignments", () => {
  for (const user of ["a", "ab", "abc"]) {
    for (const registry of ["r", "re", "reg"]) {
      const config = JSON.stringify({ auths: { [registry]: { auth: btoa(`${user}:${TOKEN}`) } } });
      expect(maskText(btoa(config)).text).toMatch(/\[redacted\]\*{40}/);
    }
  }
});

describe.each([
  ["od", "-An", "-tx1"],
  ["od", "-Ax", "-tx1z"],
  ["od", "-x"],
])("a hex dump", (program, ...args) => {
  test.runIf(hasPrograms(program))(`from ${program} ${args.join(" ")} is masked at every offset`, () => {
    for (let offset = 0; offset < 16; offset++) {
      const input = `${".".repeat(offset)}${TOKEN}`;
      const { text, count } = maskText(execFileSync(program, args, { input, encoding: "utf8" }));
      expect([count, text]).toEqual([1, expect.not.stringMatching(/Vx|Gc|Tn5|6b 51|516b|34 47/)]);
    }
  });
});

test.each([
  [
    "xxd",
    "00000000: 5678 3831 6b51 6d33 5a72 374c 7030 546e  Vx81kQm3Zr7Lp0Tn\n" +
      "00000010: 3557 7339 5962 3248 6436 4a66 3447 63    5Ws9Yb2Hd6Jf4Gc\n",
  ],
  [
    "hexdump -C",
    "00000000  56 78 38 31 6b 51 6d 33  5a 72 37 4c 70 30 54 6e  |Vx81kQm3Zr7Lp0Tn|\n" +
      "00000010  35 57 73 39 59 62 32 48  64 36 4a 66 34 47 63     |5Ws9Yb2Hd6Jf4Gc|\n",
  ],
])("masks both columns of a dump from %s", (_name, dump) => {
  expect(maskText(dump).text).toMatch(/^00000000:? +\[redacted\]\*+\n\*+\n$/);
});

test.each([" ", ":", "-"])("masks hex bytes separated by %j", (separator) => {
  expectMasked(Buffer.from(TOKEN).toString("hex").toUpperCase().match(/../g).join(separator));
});

test("keeps a reusable derived value masked after many signatures and a vault change", () => {
  const ownRedactor = new Redactor([]);
  ownRedactor.add(new Secret(TOKEN));
  for (let index = 0; index <= MAX_DERIVED_VALUES; index++) {
    ownRedactor.add(new Secret(randomBytes(32).toString("hex")), "request");
  }
  ownRedactor.replace([new Secret(PASSWORD)]);
  expect(ownRedactor.containsSecret(TOKEN)).toBe(true);
});

test.each(["key=", "100%", "DOMAIN\\", "50% "])(
  "masks an escaped secret that forms an escape with a preceding %j",
  (prefix) => {
    const value = "123abc/Zr7Lp0Tn5Ws9+Yb2Hd6Jf4Gc=";
    const { text } = new Redactor([new Secret(value)]).maskText(`${prefix}${encodeURIComponent(value)}\n`);
    expect(text).toBe(`${prefix}${"[redacted]".padEnd(encodeURIComponent(value).length, "*")}\n`);
  },
);

test.each(["two words=20", "p@ss(word)"])("masks %j with quoted-printable escapes of two decimal digits", (value) => {
  const encoded = value.replace(/[ @()]/g, (character) => `=${character.charCodeAt(0).toString(16)}`);
  expect(new Redactor([new Secret(value)]).containsSecret(encoded)).toBe(true);
});

describe("a multi-line secret", () => {
  const publicLines = ["[profile production]", "# rotated every quarter", "region = eu-central-1", "short line"];
  const secretLines = ["correct horse battery staple", "password = hunter2!", "Wm9yN0xwMFRuNVdzOVliMg=="];
  const ownRedactor = new Redactor([new Secret([...publicLines, ...secretLines].join("\r\n"))]);

  test.each(secretLines)("has the line %j masked when it is sent alone", (line) => {
    const output = ownRedactor.createStream().push(Buffer.from(`${line}\n`));
    expect(output.toString()).toBe(`${"[redacted]".padEnd(line.length, "*")}\n`);
  });

  test.each(publicLines)("leaves the line %j readable", (line) => {
    expect(ownRedactor.containsSecret(line)).toBe(false);
  });
});

test.each([
  ["a backslash before a quoted-printable escape", "Kq7Zw9\\=Lp0", "Kq7Zw9\\=3DLp0"],
  ["an incomplete escape at the end of the input", "Kq7Zw9Lp0%c", "Kq7Zw9Lp0%25c"],
])("masks a secret with %s", (_name, value, encoded) => {
  expect(new Redactor([new Secret(value)]).containsSecret(encoded)).toBe(true);
});
