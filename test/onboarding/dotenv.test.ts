import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "dotenv";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { readDotenv } from "../../src/cli/import/dotenv.ts";
import { listServers, readServers } from "../../src/cli/import/servers.ts";
import { findPublicData } from "../support/requirements.ts";

const getValues = (parsed) => Object.fromEntries(parsed.variables.map(({ name, value }) => [name, value.reveal()]));
const sampleDirectory = findPublicData("dotenv");

const readConfig = (config) => readServers(listServers(config));

describe(".env", () => {
  test.skipIf(!sampleDirectory).each([".env", ".env.bom", ".env.local", ".env.multiline"])(
    "%s reads as dotenv reads it",
    (file) => {
      const text = readFileSync(join(sampleDirectory, file), "utf8");
      const isUnambiguous = ([name, value]) => value !== "" && name !== "INLINE_COMMENTS_SPACE";
      const expected = Object.fromEntries(Object.entries(parse(text)).filter(isUnambiguous));
      for (const variant of [text, text.replaceAll("\n", "\r\n"), `\n\n${text.trimEnd()}  `]) {
        const parsed = readDotenv(variant);
        expect(getValues(parsed)).toEqual(expected);
        expect(parsed.problems).toHaveLength(file === ".env" ? 1 : 0);
      }
    },
  );

  test("warns about a reference and does not expand it", () => {
    const parsed = readDotenv("\uFEFFexport A=$(touch x)\r\nB='$HOME'\r\nC=x\r\n");
    expect(getValues(parsed)).toEqual({ A: "$(touch x)", B: "$HOME", C: "x" });
    expect(parsed.warnings).toEqual([expect.stringContaining("A (line 1)"), expect.stringContaining("B (line 2)")]);
  });

  test.each([
    ["A=hunter#two", /ambiguous: its #/],
    ["A=#hunter", /ambiguous: its #/],
    ['A="hunter\\"two"', /ambiguous: .* backslash/],
    ['A="hunter', /not closed/],
    ["A='hunter' two", /after the closing quote/],
    ["A=“hunter”", /typographic/],
    ["A=hunter\\", /next line/],
    ["hunter two", /^Line 2 is not NAME=value/],
  ])("%s is reported and not stored", (line, cause) => {
    const parsed = readDotenv(`FIRST=1\n${line}\nLAST=2`);
    expect(getValues(parsed)).toEqual({ FIRST: "1", LAST: "2" });
    expect(parsed.problems).toEqual([expect.stringMatching(cause)]);
    expect(parsed.problems[0]).toMatch(/line 2/i);
    expect(parsed.problems[0]).not.toContain("hunter");
  });

  test("no part of an unquoted key is stored, or shown as a name", () => {
    const parsed = readDotenv("KEY=-----BEGIN KEY-----\nMIIBIjAN\nu4QuUoobAg==\n-----END KEY-----\nB=2\n");
    expect(getValues(parsed)).toEqual({ B: "2" });
    expect(JSON.stringify(parsed)).not.toMatch(/MIIB|u4Qu/);
  });

  test("an empty variable after an invalid line is reported as empty", () => {
    expect(readDotenv("A=x#y\nB=\n").warnings).toEqual([expect.stringMatching(/^B .* empty/)]);
  });

  test("the last of two assignments counts, even if it cannot be read", () => {
    expect(getValues(readDotenv("A=1\nA=2\nB=1\nB=x#y"))).toEqual({ A: "2" });
  });

  test("a single-quoted value round-trips exactly, whatever follows it", async () => {
    const value = fc.string({ unit: fc.constantFrom(...'ab#"`\\$= \n\té'), minLength: 1 });
    const property = fc.property(value, value, (a, b) => {
      expect(getValues(readDotenv(`A='${a}' # note\nexport B = '${b}'`))).toEqual({ A: a, B: b });
    });
    await fc.assert(property, { seed: 7, numRuns: 300 });
  });
});

describe("MCP client configurations", () => {
  test("finds variables, headers, arguments and URLs", () => {
    const parsed = readConfig({
      mcpServers: {
        github: { env: { GH_TOKEN: "one", PORT: 80 }, args: ["run", "-e", "GH_TOKEN", "-e", "OTHER=two"] },
        "my api": {
          url: "https://api.test/mcp?api_key=three",
          headers: { Authorization: "Bearer four", Accept: "*/*" },
        },
        db: { args: ["--api-key", "five", "--access-token=six", "--port", "1", "postgres://u:seven@db.test/x"] },
        remote: { args: ["--header", "X-Api-Key: eight"] },
      },
    });
    expect(getValues(parsed)).toEqual({
      GH_TOKEN: "one",
      PORT: "80",
      OTHER: "two",
      MY_API_API_KEY: "three",
      MY_API_TOKEN: "four",
      DB_API_KEY: "five",
      DB_ACCESS_TOKEN: "six",
      DB_URL: "postgres://u:seven@db.test/x",
      REMOTE_X_API_KEY: "eight",
    });
  });

  test("keeps both values of one name, one copy of one value, and no reference", () => {
    const parsed = readConfig({
      servers: { a: { env: { T: "1" } }, b: { env: { T: "2" } }, c: { env: { T: "1", U: `\${input:u}` } } },
      projects: { "/p": { mcpServers: { b: { env: { T: "3" } } } } },
    });
    expect(getValues(parsed)).toEqual({ T: "1", B_T: "2", B_T_2: "3" });
    expect(parsed.warnings).toHaveLength(3);
  });
});
