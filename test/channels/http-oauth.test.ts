import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { runOAuthLogin } from "../../src/channels/http/login.ts";
import { Secret } from "../../src/crypto/secret.ts";
import { SealpostError } from "../../src/errors/errors.ts";
import { completeLogin } from "../support/oauth.ts";
import { connectChannel, startHttpService, TOKEN } from "./http-fixture.ts";

const server = createServer();
let issuer: string;
let provider: Provider;
let grants = 0;

beforeAll(async () => {
  await once(server.listen(0, "127.0.0.1"), "listening");
  issuer = `http://127.0.0.1:${server.address().port}`;
  const machine = { client_secret: TOKEN, grant_types: ["client_credentials"], redirect_uris: [], response_types: [] };
  provider = new Provider(issuer, {
    clients: [
      { ...machine, client_id: "basic" },
      { ...machine, client_id: "post", token_endpoint_auth_method: "client_secret_post" },
      {
        client_id: "public",
        application_type: "native",
        token_endpoint_auth_method: "none",
        grant_types: ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
        redirect_uris: ["http://127.0.0.1/callback"],
      },
    ],
    features: { clientCredentials: { enabled: true }, deviceFlow: { enabled: true } },
    rotateRefreshToken: true,
    ttl: { AccessToken: 600, ClientCredentials: 600 },
  });
  provider.on("grant.success", () => grants++);
  server.on("request", provider.callback());
});

afterAll(() => void server.close());

const startEchoService = () =>
  startHttpService(({ headers }, response) => response.end(headers.authorization.slice(7)));

function expireTokens() {
  vi.setSystemTime(Date.now() + 580_000);
  onTestFinished(() => void vi.useRealTimers());
}

async function createLoggedInChannel(flowOptions = { authorizeUrl: `${issuer}/auth` }) {
  const client = { type: "oauth2", tokenUrl: `${issuer}/token`, clientId: "public", scope: "openid offline_access" };
  const fixture = connectChannel(await startEchoService(), {
    auth: { ...client, refreshToken: "refresh", ...flowOptions },
  });
  fixture.secrets.set("refresh", await runOAuthLogin(fixture.endpoint, undefined, completeLogin));
  return fixture;
}

test.each(["basic", "post"])("client credentials by %s give a cached, masked token", async (clientAuth) => {
  const auth = { type: "oauth2", tokenUrl: `${issuer}/token`, clientId: clientAuth, clientAuth, secret: "token" };
  const { call, redactor, secrets, resetServices } = connectChannel(await startEchoService(), { auth });
  const { text } = await call();
  expect((await provider.ClientCredentials.find(text)).clientId).toBe(clientAuth);
  expect([(await call()).text, redactor.containsSecret(text)]).toEqual([text, true]);
  resetServices();
  expect((await call()).text).not.toBe(text);
  secrets.set("token", new Secret("rotated-wrongly"));
  await expect(call({ method: "POST" })).rejects.toMatchObject({
    code: "unreachable",
    message: expect.stringContaining("invalid_client"),
  });
});

test("a login by device code gives a refresh token that works", async () => {
  const { call } = await createLoggedInChannel({ deviceUrl: `${issuer}/device/auth` });
  expect((await provider.AccessToken.find((await call()).text)).accountId).toBe("user");
});

test("after a login by PKCE, five calls at expiry share one refresh, saved before use", async () => {
  const { call, scopedSecrets, resetServices } = await createLoggedInChannel();
  const first = (await call()).text;
  const events = [];
  const { saveSecret: save } = scopedSecrets;
  scopedSecrets.saveSecret = async (name, value) => {
    await new Promise((resolve) => setTimeout(resolve, 100));
    events.push("saved");
    await save(name, value);
  };
  expireTokens();
  const before = grants;
  const calls = [call(), call(), call()];
  resetServices();
  await Promise.all(
    [...calls, call(), call()].map(async (pendingResponse) => events.push((await pendingResponse).text)),
  );
  expect([grants - before, events]).toEqual([1, ["saved", ...Array(5).fill(events[1])]]);
  expect(events[1]).not.toBe(first);
});

test("a refresh token that cannot be saved is not lost", async () => {
  const { call, scopedSecrets } = await createLoggedInChannel();
  vi.spyOn(scopedSecrets, "saveSecret").mockRejectedValueOnce(new SealpostError("locked", "Locked.", "Unlock."));
  await expect(call()).rejects.toMatchObject({ code: "locked" });
  expect((await call()).status).toBe(200);
});

test("a PKCE login ignores a wrong state, and reports a refusal", async () => {
  const auth = { type: "oauth2", tokenUrl: `${issuer}/token`, clientId: "public", authorizeUrl: `${issuer}/auth` };
  const statuses = [];
  const declineLogin = async (url) => {
    const { redirect_uri: back, state } = Object.fromEntries(new URL(url).searchParams);
    statuses.push((await fetch(`${back}?code=forged&state=wrong`)).status);
    await fetch(`${back}?error=access_denied&state=${state}`);
  };
  await expect(runOAuthLogin({ auth }, undefined, declineLogin)).rejects.toMatchObject({ code: "denied" });
  expect(statuses).toEqual([404]);
});
