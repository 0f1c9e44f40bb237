import * as fc from "fast-check";
import { expect, test } from "vitest";
import { containsMask } from "../../src/redact/masks.ts";
import { Redactor } from "../../src/redact/redactor.ts";

const VALUE = "Vx81kQm3Zr7Lp0Tn5Ws9Yb2Hd6Jf4Gc";
const redactor = new Redactor([]);

function maskInChunks(text, chunkSize) {
  const [bytes, stream, parts] = [Buffer.from(text), redactor.createStream(), []];
  for (let offset = 0; offset < bytes.length; offset += chunkSize) {
    parts.push(stream.push(bytes.subarray(offset, offset + chunkSize)));
  }
  return Buffer.concat([...parts, stream.end()]).toString();
}

/** `§` stands for the credential. */
const RESPONSES = [
  ["a registry token", '{"token":"§","expires_in":300}'],
  ["STS XML", "<AccessKeyId>ASIA1</AccessKeyId><SecretAccessKey>§</SecretAccessKey>\n<SessionToken>§</SessionToken>"],
  ["STS JSON", '{"Credentials": {"SecretAccessKey": "§", "SessionToken": "§"}}'],
  ["SSO role credentials", '{"roleCredentials":{"secretAccessKey":"§","sessionToken":"§"}}'],
  ["an ECR login", '{"authorizationData":[{"authorizationToken":"§"}]}'],
  ["a Kubernetes token request in JSON", '{"kind":"TokenRequest","status":{"token":"§"}}'],
  ["a Kubernetes token request in YAML", "kind: TokenRequest\nstatus:\n  token: §\n"],
  ["a quoted YAML list item", "users:\n- access_token: '§'\n"],
  ["GitHub's temp_clone_token", '{"temp_clone_token":"§"}'],
  ["a Stripe intent", '{"object":"payment_intent","client_secret":"§"}'],
  ["a Stripe return URL", "/done?payment_intent_client_secret=pi_3MtwBwLkdIwHu7ix28a3tqPa_secret_§&a=1"],
  ["a Vault login", '{"auth":{"client_token":"§"}}'],
  ["a PagerDuty change event", '{"routing_key":"§"}'],
  ["a form", "expires=60&token=§&scope=all"],
  ["JSON inside JSON", JSON.stringify({ output: '{"token":"§"}' })],
  ["a token after a null cursor", '{"next_page":null,"token":"§"}'],
];

test.each(RESPONSES)("masks the credential in %s", (_name, template) => {
  const expected = template.replaceAll("§", "[redacted]".padEnd(VALUE.length, "*"));
  for (const chunkSize of [1, 7, 1000]) expect(maskInChunks(template.replaceAll("§", VALUE), chunkSize)).toBe(expected);
});

test("masks random base64 credentials at any chunk size", async () => {
  const credential = fc.uint8Array({ minLength: 18, maxLength: 900 }).map((bytes) => `A1b2${bytes.toBase64()}`);
  const templates = fc.constantFrom(...RESPONSES.filter(([name]) => !name.includes("URL")));
  const check = (value, [, template], chunkSize) => {
    const masked = maskInChunks(template.replaceAll("§", value), chunkSize);
    expect(masked).toBe(template.replaceAll("§", "[redacted]".padEnd(value.length, "*")));
  };
  await fc.assert(fc.property(credential, templates, fc.integer({ min: 1, max: 99 }), check), { seed: 7 });
});

test.each([
  ["cursors", '{"next_token":"§","nextPageToken":"§","NextToken":"§","page_token":"§","continuationToken":"§"}'],
  ["a cursor in a pagination object", '{"pagination":{"limit":5,"token":"§"}}'],
  ["a cursor in YAML", "paging:\n  token: §\n"],
  ["a cursor in XML", "<NextContinuationToken>§</NextContinuationToken>"],
  ["a cursor in a link", '{"next":"https://api.test/items?limit=5&token=§"}'],
  ["an idempotency key", '{"ClientToken":"§"}'],
  ["a presigned URL", '{"url":"https://s3.test/a?X-Amz-Security-Token=§&X-Amz-Signature=§"}'],
  ["a git LFS action", '{"href":"https://lfs.test/1?token=§","header":{"Authorization":"RemoteAuth §"}}'],
  ["a translation", '{"access_token":"Access token","client_secret":"Clientgeheimnis","id_token":"IDトークン"}'],
  ["an escaped translation", String.raw`{"access_token":"\u30a2\u30af\u30bb\u30b9"}`],
  ["a YAML translation", 'en:\n  access_token: "Persönliches Token"\n  client_secret: "Application secret"\n'],
  ["a placeholder", '{"client_secret":"{{CLIENT_SECRET}}","token":"YOUR_API_TOKEN_GOES_HERE"}'],
  ["source code", "  accessToken: oauth2Client.base64Token,\n  token: AuthenticationToken;\n"],
  ["a tokenizer's output", '{"token":"internationalization"}'],
])("leaves %s unchanged", (_name, template) => {
  const text = template.replaceAll("§", VALUE);
  for (const chunkSize of [1, 1000]) expect(maskInChunks(text, chunkSize)).toBe(text);
});

test.each([8, 9, 10, 11, 12, 40])("the mask of a value of %i bytes is detected in a request", (length) => {
  expect(containsMask(redactor.maskText(`{"client_secret":"${"x1".repeat(20).slice(0, length)}"}`).text)).toBe(true);
});
