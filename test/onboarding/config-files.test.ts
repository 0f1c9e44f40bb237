import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { listClients } from "../../src/cli/setup/clients.ts";
import { getEntry, replaceEntry } from "../../src/cli/setup/file.ts";

const [cursor, codex] = ["cursor", "codex"].map((name) => listClients().find((client) => client.name === name));
const fields = { command: '/opt/my "node"', args: ["/sp.cjs", "mcp"] };
const changedFields = { command: "/node", args: ["/sp.cjs", "mcp", "--with", "release"] };

const JSON_FILE = `// mine
{
\t"big": 12345678901234567890, /* exact */
\t"mcpServers": { // servers
\t\t// about other
\t\t"other": {"command": "x",   "args": []} // last
\t},
}
`;
const TOML_FILE = `# mine
note = """
[mcp_servers.sealpost]
"""

[mcp_servers.other] # keep
args = [
  ["x"],
]
`;

describe.each([
  ["JSON", cursor, JSON_FILE],
  ["TOML", codex, TOML_FILE],
])("%s", (_name, client, sample) => {
  test.each([
    ["as it is", sample],
    ["with CRLF", sample.replaceAll("\n", "\r\n")],
    ["with a BOM", `\uFEFF${sample}`],
  ])("%s: setting is idempotent, and removal restores the original bytes", (_variant, text) => {
    const firstEdit = replaceEntry(client, text, fields);
    expect(getEntry(client, firstEdit)).toEqual(fields);
    expect(replaceEntry(client, firstEdit, fields)).toBe(firstEdit);
    const secondEdit = replaceEntry(client, firstEdit, changedFields);
    expect(getEntry(client, secondEdit)).toEqual(changedFields);
    expect(/(?<!\r)\n/.test(secondEdit)).toBe(!text.includes("\r"));
    expect(replaceEntry(client, secondEdit, undefined)).toBe(text);
  });

  test.each(["", "\n"])("starts an empty file", (text) => {
    expect(getEntry(client, replaceEntry(client, text, fields))).toEqual(fields);
    expect(replaceEntry(client, text, undefined)).toBe(text);
  });
});

test("keeps what the user added to our entry", () => {
  const json = '{"mcpServers": {"sealpost": {"command": "sp", /* why */ "timeout": 5}}}';
  expect(getEntry(cursor, replaceEntry(cursor, json, fields))).toEqual({ ...fields, timeout: 5 });
  expect(replaceEntry(cursor, json, fields)).toContain("/* why */");

  const toml =
    '[ mcp_servers."sealpost" ]\nargs = [\n"a"]\n# why\ntimeout = 5\n[mcp_servers.sealpost.env]\nA = "b"\n# next\n[z]\n';
  expect(getEntry(codex, replaceEntry(codex, toml, fields))).toEqual({ ...fields, timeout: 5, env: { A: "b" } });
  expect(replaceEntry(codex, toml, undefined)).toBe("# why\n# next\n[z]\n");
});

test.each([
  [cursor, '{"mcpServers": {\n"token": "hunter2" "x"}}', /^Line 2 is not valid JSON\.$/],
  [cursor, "[".repeat(200_000), /nested too deeply/],
  [cursor, "[]", /not a configuration/],
  [cursor, '{"mcpServers": []}', /not a configuration/],
  [cursor, '{"mcpServers": {}, "mcpServers": {"a": {}}}', /cannot be edited safely/],
  [codex, 'a = 1\ntoken = "hunter2', /^Line 2 is not valid TOML\.$/],
  [codex, 'mcp_servers = { a = { command = "x" } }', /cannot be edited safely/],
])("refuses a file that it cannot edit (%#)", (client, text, message) => {
  expect(() => replaceEntry(client, text, fields)).toThrow(message);
});

test("no layout of a JSON file loses a comment or another server", async () => {
  const gap = fc.constantFrom("", " ", "\n", "\n  ", " /* c, */ ", " // c,\n");
  const names = fc.shuffledSubarray(["a", "sealpost", "b"]);
  const countComments = (text) => text.split("c,").length;
  const property = fc.property(names, fc.array(gap, { minLength: 8, maxLength: 8 }), (servers, gaps) => {
    const members = servers.map((name, index) => `${gaps[index]}"${name}": {"command": "x"}${gaps[index + 3]}`);
    const text = `{${gaps[6]}"mcpServers": {${members.join(",")}${gaps[7]}}}`;
    for (const expected of [fields, undefined]) {
      const edited = replaceEntry(cursor, text, expected);
      expect(getEntry(cursor, edited)).toEqual(expected);
      expect(countComments(edited)).toBe(countComments(text));
      expect(() => JSON.parse(edited.replace(/\/\* c, \*\/|\/\/ c,/g, ""))).not.toThrow();
    }
  });
  await fc.assert(property, { seed: 7, numRuns: 500 });
});
