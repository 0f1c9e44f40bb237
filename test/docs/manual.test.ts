import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { parse as parseYaml } from "yaml";
import { createProgram } from "../../src/cli/program.ts";
import { createPublicKey, parseCatalogText } from "../catalog/fixtures.ts";
import { listCodeBlocks, listCodeSpans, listTypedCommands, PAGES, ROOT, readPage, stripCodeBlocks } from "./pages.ts";

const program = createProgram();
const hostUsage = execFileSync(process.execPath, [join(ROOT, "dist/sp-host.cjs"), "--help"], { encoding: "utf8" });

test("each test that the threat model names exists, and each claim names one", () => {
  const tables = readPage("docs/threat-model.md").match(/(?<=^\| claim .*\n.*\n)(\|.*\n)+/gm);
  const rows = tables.join("").trim().split("\n");
  expect(rows.length).toBeGreaterThan(50);
  const unmatchedRows = rows.filter((row) => {
    const [, file, title] = row.match(/^\| .+ \| `(.+?)` \| (.+) \|$/);
    return !readPage(`test/${file}.test.ts`)
      .replaceAll(/\(\s+"/g, '("')
      .includes(`("${title}",`);
  });
  expect(unmatchedRows).toEqual([]);
});

/** As GitHub makes them: a repeated heading gets a number. */
function listAnchors(page) {
  const headings = stripCodeBlocks(readPage(page)).match(/(?<=^#+ ).*/gm);
  const slugs = headings.map((heading) =>
    heading
      .toLowerCase()
      .replaceAll(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
  return slugs.map((slug, index) => {
    const duplicateCount = slugs.slice(0, index).filter((other) => other === slug).length;
    return duplicateCount === 0 ? slug : `${slug}-${duplicateCount}`;
  });
}

test("each relative link and anchor resolves", () => {
  const broken = PAGES.flatMap((page) =>
    [...stripCodeBlocks(readPage(page)).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].flatMap(
      ([link, path, anchor]) => {
        const target = path ? join(dirname(page), path) : page;
        const resolves = existsSync(join(ROOT, target)) && (!anchor || listAnchors(target).includes(anchor));
        return resolves ? [] : `${page}: ${link}`;
      },
    ),
  );
  expect(broken).toEqual([]);
});

/** Returns the argv of each `sp` or `sp-host` command in `text`, up to a `--`, a pipe or a comment. */
function extractCommands(text) {
  const plain = text.replaceAll("\\\n", " ").replaceAll(/"[^"\n]*"|'[^'\n]*'/g, "TEXT");
  const commands = plain.match(/(?<=^|[\s(])sp(-host)? .*?(?= (--|\||&&|[<>#]) |[;)]|$)/gm) ?? [];
  return commands.map((command) => command.replaceAll(/[[\]]/g, "").trim().split(/\s+/));
}

const extractOptions = (args) =>
  args.flatMap((argument) => argument.split("|")).filter((argument) => /^--?\w/.test(argument));
const isPlaceholder = (argument) => argument === undefined || /^[A-Z…]/.test(argument);

/** Returns the `args` that `command` does not accept. `a|b` names two subcommands. */
function findUnknownSpArguments(command, args) {
  const [first, ...rest] = args[0] === "--home" ? args.slice(2) : args;
  if (command.commands.length > 0 && !isPlaceholder(first) && !first.startsWith("-")) {
    return first.split("|").flatMap((name) => {
      const subcommand = command.commands.find((candidate) => candidate.name() === name);
      return subcommand ? findUnknownSpArguments(subcommand, rest) : name;
    });
  }
  const validOptions = [...command.options, ...program.options].flatMap(({ long, short }) => [long, short]);
  return extractOptions(args).filter((option) => option !== "--help" && !validOptions.includes(option.split("=")[0]));
}

function findUnknownHostArguments(args) {
  const [first] = args[0] === "--dir" ? args.slice(2) : args;
  const isKnown = isPlaceholder(first) || first.startsWith("-") || hostUsage.includes(`\n  ${first} `);
  const validOptions = ["--help", "--version", ...hostUsage.match(/--[\w-]+/g)];
  return [...(isKnown ? [] : [first]), ...extractOptions(args).filter((option) => !validOptions.includes(option))];
}

const findUnknownArguments = ([name, ...args]) =>
  name === "sp" ? findUnknownSpArguments(program, args) : findUnknownHostArguments(args);

test("the check of commands finds a wrong one", () => {
  const text =
    "sp audit log|lag --since 1h\nx | sp lock --all && sudo sp-host pull --now\nsp run --with a -- git --bare";
  expect(extractCommands(text).flatMap(findUnknownArguments)).toEqual(["lag", "--all", "pull", "--now"]);
});

test("each sp and sp-host line names a real command and real options", () => {
  const commands = PAGES.flatMap((page) => {
    const texts = [...listCodeSpans(readPage(page)), ...listCodeBlocks(readPage(page)).map(listTypedCommands)];
    return texts
      .flatMap(extractCommands)
      .map((args) => ({ page, line: args.join(" "), unknown: findUnknownArguments(args) }));
  });
  expect(commands.length).toBeGreaterThan(200);
  expect(commands.filter(({ unknown }) => unknown.length > 0)).toEqual([]);
});

test("each YAML block is YAML, and each one that has connections is a valid catalog", () => {
  const blocks = PAGES.flatMap((page) => listCodeBlocks(readPage(page)).map((block) => ({ page, ...block })));
  const examples = blocks.filter(({ language }) => language === "yaml");
  const catalogs = examples.filter(({ text }) => parseYaml(text).connections);
  expect(catalogs.length).toBeGreaterThan(5);
  for (const { page, text } of catalogs) {
    expect(() => parseCatalogText(text.replaceAll("ssh-ed25519 AAAA…", createPublicKey())), page).not.toThrow();
  }
});
