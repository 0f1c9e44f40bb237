import { posix } from "node:path";
import { gzipSync } from "node:zlib";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { expandNames } from "../../src/catalog/names.ts";
import { planCall, planProxiedCall } from "../../src/catalog/plan.ts";
import { createBody } from "../../src/protocol/body.ts";
import { catchRefusal, createCatalog, createHttpConnection, getApprovalOrCode } from "./fixtures.ts";

const catalog = createCatalog({
  connections: {
    narrow: createHttpConnection({
      allow: ["GET /ok/**", "GET /users/*/keys", "POST /notes", "GET /p/a%2Fb", "GET /teams/*/docs/**"],
      ask: ["DELETE /ok/*"],
    }),
    wide: createHttpConnection({
      allow: ["* /**"],
      ask: ["POST /admin/keys", "GET /vault/**", "PUT /projects/*/hooks"],
    }),
    header: createHttpConnection({ auth: { type: "header", name: "X-Api-Key", secret: "s" }, allow: ["GET /**"] }),
    query: createHttpConnection({ auth: { type: "query", name: "api_key", secret: "s" }, allow: ["GET /**"] }),
    graph: createHttpConnection({ allow: ["QUERY /graphql"] }),
    "graph-ask": createHttpConnection({ allow: ["QUERY /graphql"], ask: ["POST /graphql"] }),
    based: {
      purpose: "Two endpoints",
      http: [
        { url: "https://api.test/v1/", allow: ["GET /items/*"] },
        { url: "https://files.test:8443", allow: ["PUT /**"] },
      ],
    },
    "org-a": createHttpConnection({ url: "https://git.test", allow: ["GET /org-a/**", "GET /shared"] }),
    "org-b": createHttpConnection({ url: "https://git.test", allow: ["GET /org-b/**", "GET /shared"] }),
  },
  profiles: { orgs: ["org-a", "org-b"] },
});

function planRequest(connection, line, { body, ...rest } = {}) {
  const [, method, path] = /^(\S+) (.*)$/s.exec(line);
  return planCall(catalog, { kind: "http", connection, method, path, ...rest }, body && createBody(Buffer.from(body)));
}
const getOutcome = (...args) => getApprovalOrCode(() => planRequest(...args));
const createTypedBody = (type, body, headers = {}) => ({ body, headers: { "Content-Type": type, ...headers } });
const FORM = "application/x-www-form-urlencoded";

describe("paths", () => {
  test.each([
    ...["/ok/../admin", "/ok/%2e%2e/admin", "/ok/..%2fadmin", "/ok/.%2E", "/ok/./x", "/ok/..;a=b/admin", "/ok/..%3b/x"],
    ...["/ok/%252e%252e/admin", "/ok/%%32%65%%32%65/x", "/ok/%252525252e", "/ok/%c0%ae%c0%ae/x", "/ok/%u002e%u002e/x"],
    ...[
      "/ok/．．/x",
      "/ok/..%20/x",
      "/ok/..%3f",
      "//other.test/x",
      "/%2fother.test",
      "/ok\\admin",
      "/ok/%5c",
      "/ok/%00",
    ],
    ...["/ok/a\r\nHost: x", "/ok/%0d%0a", "/ok/a#b", "/ok/\ud800", "ok/a", "", "https://api.test@other.test/ok/a"],
  ])("rejects the path %j", (path) => {
    expect(getOutcome("wide", `GET ${path}`)).toBe("invalid_request");
  });

  test.each(["/@scope%2fpkg", "/a...b/.well-known/x.y", "/100%25", "/a//b/", "/a?q=../x&b=%2F+c&&d"])(
    "%s is sent unchanged",
    (path) => expect(planRequest("wide", `GET ${path}`).action.path).toBe(path),
  );

  test.each([
    "50% off – sale (1).pdf",
    "Отчёты/Скидка 50% для всех покупателей в январе; Холодильник.pdf",
    "売上/前年比120%達成の報告書（最終版）#3？.xlsx",
    "할인 50% 쿠폰 이벤트 안내문.png",
    "dt=2024-01-01 00%3A00%3A00/城市=北京%2F海淀/part-0.parquet",
    "Скидка 50% для всех; ".repeat(30),
  ])("admits the object key of case %# without an approval prompt", (key) => {
    const path = `/bucket/${key.split("/").map(encodeURIComponent).join("/")}`;
    expect(planRequest("wide", `GET ${path}`)).toMatchObject({ approval: "session", action: { path } });
  });

  test("rejects a path with too many interpretations", () => {
    const path = `${"/a".repeat(7000)}/%25252F%3b%C3%A9%3f`;
    expect(catchRefusal(() => planRequest("wide", `GET ${path}`)).message).toContain("ambiguous");
  });

  test("encodes only the characters that a request line forbids", () => {
    const { action } = planRequest("wide", "get /é x?q=a b", { query: { tag: ["a&b", "c d"] } });
    expect(action).toMatchObject({ method: "GET", path: "/%C3%A9%20x?q=a%20b&tag=a%26b&tag=c%20d" });
  });

  test.each([
    ["GET /ok", "session"],
    ["HEAD /ok/a/b?x=1", "session"],
    ["GET /users/ann/keys", "session"],
    ["GET /p/a%2fb", "session"],
    ["GET HTTPS://API.test:443/ok/a", "session"],
    ["DELETE /ok/a", "ask"],
    ["DELETE /OK/a", "out_of_scope"],
    ["GET /okay", "out_of_scope"],
    ["POST /ok/a", "out_of_scope"],
    ["GET /users//keys", "out_of_scope"],
    ["GET /users/;x/keys", "out_of_scope"],
    ["GET /users/%20/keys", "out_of_scope"],
    ["GET /users/a%2fb/keys", "out_of_scope"],
    ["GET /users/a%3f/keys", "out_of_scope"],
    ["GET /users/aĮb%25/keys", "out_of_scope"],
    ["GET /teams/aįb/docs/x", "session"],
    ["GET /teams/aįb/docs/%25", "out_of_scope"],
    ["GET /teams/50%25%20off/docs/%25", "session"],
    ["GET https://api.test:8443/ok/a", "out_of_scope"],
    ["GET http://api.test/ok/a", "out_of_scope"],
    ["TRACE /ok/a", "invalid_request"],
    [`GET /ok/${"a".repeat(20_000)}`, "too_large"],
  ])("returns the expected decision for request %#", (line, expected) =>
    expect(getOutcome("narrow", line)).toBe(expected),
  );

  test("lists the rules in an out_of_scope refusal", () => {
    expect(catchRefusal(() => planRequest("narrow", "GET /no")).message).toMatch(
      /allows GET \/ok\/\*\*.* asks for DELETE \/ok\/\*/,
    );
    expect(getOutcome("missing", "GET /")).toBe("not_granted");
  });

  test("applies the base path to relative paths, rules and full URLs", () => {
    expect(planRequest("based", "GET /items/1").action).toMatchObject({ endpoint: 0, path: "/v1/items/1" });
    expect(planRequest("based", "PUT https://files.test:8443/a").action).toMatchObject({ endpoint: 1, path: "/a" });
    expect(getOutcome("based", "GET https://api.test/v1/items/1")).toBe("session");
    expect(getOutcome("based", "GET https://api.test/items/1")).toBe("out_of_scope");
    expect(getOutcome("based", "PUT /a")).toBe("out_of_scope");
  });

  test("no admitted path leaves its prefix, however often a server decodes it", async () => {
    const fragment = fc.constantFrom("/", ".", "..", "%2e", "%2f", "%25", "2e", "%", ";", "a", "%5c", "\\", "ok");
    const property = fc.property(fc.array(fragment, { maxLength: 8 }), (fragments) => {
      const line = `GET /ok/${fragments.join("")}`;
      if (getOutcome("narrow", line) !== "session") return;
      let { path } = planRequest("narrow", line).action;
      for (let round = 0; round < 5; round++) {
        expect(posix.normalize(path.replaceAll("\\", "/").replace(/;[^/]*/g, ""))).toMatch(/^\/ok\//);
        path = path.replace(/%([0-9a-f]{2})/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 3000 });
  });
});

describe("ask wins over allow", () => {
  test.each([
    ...["/admin/keys", "/Admin/KEYS", "/admin//keys/", "/%61dmin/%256beys", "/admin%2fkeys", "/admin;v=1/keys;x"],
    ...["/admin/keys.json", "/admin/keys%20", "/admin/keys%3fx", "/ａdmin/keys"],
    ...["/admin/%3b%252fa%2fkeys", "/admin/keys.json/%20", "/admin/ke%C4%89ys%3f%25"],
  ])("asks for POST %s", (path) => {
    expect(planRequest("wide", `POST ${path}`)).toMatchObject({ approval: "ask", rule: "POST /admin/keys" });
  });

  test.each([
    ...["GET /vaultĮa/b%25", "GET /vaultＯ%25", "GET /vaultŜ%25", "GET /vaŵlt/%25", "GET /vaultĥ2f%25"],
    ...["PUT /projects/%20/hooks", "PUT /projects/;x/hooks", "PUT /projects/%20/;/hooks"],
    ...["PUT /projects/a%253fb/hooks%3fx", "PUT /projects/a%23b/hooks%3fx", "PUT /projects/a%252fb%2fhooks"],
  ])("%s asks, since a server that decodes, changes case or cuts can route it to the rule", (line) => {
    expect(getOutcome("wide", line)).toBe("ask");
  });

  test("extends an ask rule to HEAD and encoded slashes, but not to other paths", () => {
    expect(getOutcome("wide", "HEAD /vault/a")).toBe("ask");
    expect(getOutcome("wide", "PUT /projects/a%2Fb/hooks")).toBe("ask");
    expect(getOutcome("wide", "PUT /projects/a%2Fb/issues/hooks")).toBe("session");
    expect(getOutcome("wide", "POST /admin/keys/1")).toBe("session");
    expect(getOutcome("wide", "GET /admin/keys")).toBe("session");
  });
});

describe("method override", () => {
  const createPart = (disposition) => `--b\r\nContent-Disposition: form-data; ${disposition}\r\n\r\nDELETE\r\n--b--`;
  test.each([
    { headers: { "X-HTTP-Method-Override": "DELETE" } },
    { headers: { X_HTTP_Method: "DELETE" } },
    { headers: { "X-Original-URL": "/admin" } },
    { query: { _method: "DELETE" } },
    { query: { ".method": "DELETE" } },
    { query: { "_method[]": "DELETE" } },
    { body: "a=1&_method=DELETE" },
    createTypedBody(FORM, "a=1;%5Fmethod=DELETE"),
    createTypedBody(FORM, gzipSync("_method=DELETE"), { "Content-Encoding": "gzip" }),
    createTypedBody("text/plain", "_method=DELETE", { Connection: "content-type" }),
    createTypedBody("application/json", '{"a":{"b":"}"},"\\u005fmethod":"DELETE"}'),
    createTypedBody("multipart/form-data; boundary=b", createPart('name="_method"')),
    createTypedBody("multipart/form-data; boundary=b", createPart("name*=utf-8''%5fmethod")),
  ])("rejects override %#", (extra) => {
    expect(catchRefusal(() => planRequest("narrow", "POST /notes", extra)).message).toContain("overrides");
  });

  test.each([
    createTypedBody(FORM, "payment_method=card&method=x&note=_method"),
    createTypedBody("application/json", '{"note":"_method=x","inner":{"_method":1}}'),
    createTypedBody("application/json", gzipSync("{}"), { "Content-Encoding": "gzip" }),
    createTypedBody("multipart/form-data; boundary=b", createPart('name="file"; filename="_method"')),
    createTypedBody("application/zip", Buffer.alloc(2 << 20)),
  ])("admits request %#, which has no override", (extra) =>
    expect(getOutcome("narrow", "POST /notes", extra)).toBe("session"),
  );

  test("a form is refused once a thousand of its names look like an override", () => {
    expect(getOutcome("narrow", "POST /notes", createTypedBody(FORM, "a-_method=1&".repeat(1000)))).toBe("session");
    expect(
      catchRefusal(() => planRequest("narrow", "POST /notes", createTypedBody(FORM, "a-_method=1&".repeat(1001)))).code,
    ).toBe("too_large");
  });

  test("does not treat a form that decompresses to more than 1 MiB as inspected", () => {
    const { headers } = createTypedBody(FORM, "", { "Content-Encoding": "gzip" });
    const call = { kind: "http", connection: "narrow", method: "POST", path: "/notes", headers };
    const getApproval = (bytes) => planCall(catalog, call, { ...createBody(bytes), overrideFree: true }).approval;
    expect(getApproval(gzipSync("a".repeat(1 << 20)))).toBe("session");
    expect(getApproval(gzipSync("a".repeat((1 << 20) + 1)))).toBe("ask");
    expect(getApproval(Buffer.concat([gzipSync("a=1"), Buffer.alloc(1 << 20), gzipSync("&_method=PUT")]))).toBe("ask");
  });

  test("never sends uninspected fields without an approval", () => {
    const padded = `a=${"x".repeat(1 << 20)}&_method=DELETE`;
    expect(getOutcome("narrow", "POST /notes", createTypedBody(FORM, padded))).toBe("ask");
    expect(getOutcome("narrow", "POST /notes", createTypedBody(FORM, "x", { "Content-Encoding": "br" }))).toBe("ask");
    expect(getOutcome("narrow", "POST /notes", createTypedBody(`${FORM}; charset=utf-16`, "x"))).toBe("ask");
    expect(planRequest("narrow", "POST /notes", { body: padded })).toMatchObject({
      approval: "session",
      action: { headers: { "content-type": "application/octet-stream" } },
    });
  });
});

describe("headers and credentials", () => {
  test("the caller's credentials, framing and hop-by-hop headers are dropped", () => {
    const dropped =
      "Authorization Host Cookie x-api-key X_Api_Key Proxy-Authorization Content-Length Transfer-Encoding";
    const headers = Object.fromEntries(
      `${dropped} X-Hop X-Forwarded-Host Content_Type`.split(" ").map((name) => [name, "x"]),
    );
    const { action } = planRequest("header", "GET /", {
      headers: { ...headers, Connection: "close, X-Hop", Accept: "a/b" },
    });
    expect(action.headers).toEqual({ accept: "a/b" });
  });

  test("drops the caller's value for the endpoint's credential query parameter", () => {
    const { action } = planRequest("query", "GET /a?api_key=1&b=2&API%5Fkey=3&c=4;api_key=5", {
      query: { api_key: "6" },
    });
    expect(action.path).toBe("/a?b=2");
  });

  test.each([{ a: "1\r\nb: 2" }, { "a b": "1" }, { "a:": "1" }, { a: "\0" }, { a: "☃" }, { a: "1", A: "2" }])(
    "rejects the path %j",
    (headers) => expect(getOutcome("wide", "GET /", { headers })).toBe("invalid_request"),
  );
});

describe("QUERY", () => {
  const createJsonBody = (value, headers) => createTypedBody("application/json", JSON.stringify(value), headers);
  const read = {
    query: 'query mutation { a(note: "mutation { b }") ...F } fragment F on Q { c }',
    variables: { query: 1 },
  };

  test("admits reads, alone, in a batch or in a GET", () => {
    expect(getOutcome("graph", "POST /graphql", createJsonBody(read))).toBe("session");
    expect(getOutcome("graph", "POST /graphql", createJsonBody([read, read]))).toBe("session");
    expect(getOutcome("graph", "GET /graphql", { query: { query: "{ a }" } })).toBe("session");
    const { headers } = planRequest("graph", "POST /graphql", { body: JSON.stringify(read) }).action;
    expect(headers).toEqual({ "content-type": "application/json" });
  });

  test.each([
    ["POST /graphql", createJsonBody({ query: "mutation { a }" })],
    ["POST /graphql", createJsonBody({ query: "query A { a } subscription B { b }", operationName: "A" })],
    ["POST /graphql", createJsonBody([read, { query: "mutation { a }" }])],
    ["POST /graphql", createJsonBody({ ...read, Query: "mutation { a }" })],
    ["POST /graphql", createJsonBody({ ...read, extensions: { persistedQuery: {} } })],
    ["POST /graphql", createJsonBody({ query: "{ a } # \u2028 mutation { b }" })],
    ["POST /graphql", createJsonBody({ query: "{ a".repeat(20_000) })],
    ["POST /graphql", createJsonBody([])],
    ["POST /graphql", createJsonBody(null)],
    ["POST /graphql", createJsonBody(read, { "Content-Encoding": "gzip" })],
    ["POST /graphql", createTypedBody("application/json", '{"query":"mutation { a }","\\u0071uery":"{ a }"}')],
    ["POST /graphql", createTypedBody(FORM, JSON.stringify(read))],
    ["POST /graphql?query=mutation{a}", createJsonBody(read)],
    ["PUT /graphql", createJsonBody(read)],
    ["GET /graphql?query=mutation{a}", {}],
    ["GET /graphql?query=mutation{a}&query={a}", {}],
    ["GET /graphql?query={a}", createJsonBody({ query: "mutation { a }" })],
  ])("rejects request %#", (line, extra) => expect(getOutcome("graph", line, extra)).toBe("out_of_scope"));

  test("asks only for mutations when combined with ask: POST", () => {
    expect(getOutcome("graph-ask", "POST /graphql", createJsonBody(read))).toBe("session");
    expect(getOutcome("graph-ask", "POST /graphql", createJsonBody({ query: "mutation { a }" }))).toBe("ask");
  });
});

test("a proxied request selects the one connection that has a rule for it", () => {
  const select = (path, names = ["orgs", "wide"]) =>
    planProxiedCall(catalog, expandNames(catalog, names), { kind: "http", method: "GET", path }).name;
  expect(select("https://git.test/org-a/x")).toBe("org-a");
  expect(select("https://git.test/org-b/x")).toBe("org-b");
  expect(catchRefusal(() => select("https://git.test/shared")).message).toContain("org-a, org-b");
  expect(catchRefusal(() => select("https://git.test/org-b/x", ["org-a"])).code).toBe("out_of_scope");
  expect(catchRefusal(() => select("/org-a/x")).code).toBe("out_of_scope");
});
