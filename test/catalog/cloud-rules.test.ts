import { expect, test } from "vitest";
import { parseCatalog } from "../../src/catalog/parse.ts";
import { planCall } from "../../src/catalog/plan.ts";
import { CHANNELS } from "../../src/channels/registry.ts";
import { createBody } from "../../src/protocol/body.ts";

const GOOGLE = { url: "https://iam.googleapis.com", auth: { type: "bearer", secret: "key" } };
const AZURE = { ...GOOGLE, url: "https://management.azure.com" };

function createAwsEndpoint(service) {
  const auth = { type: "aws-sigv4", accessKeyId: "AKIDTEST", secret: "key", region: "eu-west-1", service };
  return { url: "https://aws.test", auth };
}

function buildCatalog(http, operations = {}) {
  const text = JSON.stringify({ connections: { api: { purpose: "Test", http } }, operations });
  return parseCatalog({ text, files: {} }, CHANNELS);
}

/** Returns the call's approval mode, or the message of its refusal. */
function getDecision(http, { method = "POST", path = "/", headers, body }) {
  const catalog = buildCatalog(http);
  try {
    const call = { kind: "http", connection: "api", method, path, headers };
    return planCall(catalog, call, body && createBody(Buffer.from(body))).approval;
  } catch (error) {
    return error.message;
  }
}

test.each([
  ["sts", { body: "Action=AssumeRole" }],
  ["sts", { method: "GET", path: "/any?Action=GetSessionToken" }],
  ["iam", { body: "Version=2010-05-08&Action=createaccesskey" }],
  ["ecr", { headers: { "X-Amz-Target": "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken" }, body: "{}" }],
  ["ec2", { body: "Action=CreateKeyPair" }],
  ["s3express", { method: "GET", path: "/?session" }],
  ["s3", { method: "GET", path: "/v20180820/accessgrantsinstance/dataaccess?target=a" }],
  ["eks-auth", { path: "/clusters/a/assume-role-for-pod-identity" }],
  ["codeartifact", { path: "/v1/authorization-token?domain=a" }],
  [GOOGLE, { path: "/v1/projects/-/serviceAccounts/a@b.test:generateAccessToken" }],
  [GOOGLE, { path: "/v1/projects/-/serviceAccounts/a@b.test%3AsignJwt" }],
  [GOOGLE, { path: "/v1/projects/p/serviceAccounts/a@b.test/keys/" }],
  [AZURE, { path: "/subscriptions/s/resourceGroups/g/providers/Microsoft.Storage/storageAccounts/a/listKeys" }],
  [GOOGLE, { path: "/$rpc/google.iam.credentials.v1.IAMCredentials/GenerateAccessToken" }],
  [GOOGLE, { path: "/google.iam.admin.v1.IAM/CreateServiceAccountKey" }],
  [AZURE, { path: "/subscriptions/s/resourceGroups/g/providers/Microsoft.App/containerApps/a/listSecrets" }],
  [AZURE, { path: "/subscriptions/s/resourceGroups/g/providers/Microsoft.Web/sites/a/publishxml" }],
])("no rule admits a call that mints a credential: %j %j", (service, request) => {
  const endpoint = typeof service === "string" ? createAwsEndpoint(service) : service;
  expect(getDecision({ ...endpoint, allow: ["* /**"] }, request)).toContain("creates or returns a credential");
});

test.each([
  [createAwsEndpoint("sts"), { body: "Action=GetCallerIdentity" }],
  [createAwsEndpoint("s3"), { body: "Action=AssumeRole&Action=CreateAccessKey" }],
  [GOOGLE, { method: "GET", path: "/v1/projects/p/serviceAccounts/a@b.test/keys" }],
])("a call that mints nothing is admitted: %#", (endpoint, request) => {
  expect(getDecision({ ...endpoint, allow: ["* /**"] }, request)).toBe("session");
});

test.each([GOOGLE, AZURE])("a batch request to $url is refused, because it can contain a minting call", (endpoint) => {
  expect(getDecision({ ...endpoint, allow: ["* /**"] }, { path: "/batch?api-version=1" })).toContain("batch request");
});

test.each([
  ["ec2", "/?Action=TerminateInstances", "Send it as a POST"],
  ["sqs", "/123456789012/orders?Action=PurgeQueue", "Send it as a POST"],
  ["ec2", "/?Action=DescribeInstances", "session"],
  ["execute-api", "/orders?Action=Search", "session"],
])("a GET to an AWS Query API may name only a read action: %s %s", (service, path, expected) => {
  const endpoint = { ...createAwsEndpoint(service), allow: ["GET /**"] };
  expect(getDecision(endpoint, { method: "GET", path })).toContain(expected);
});

test("an operation mints a credential only if it captures the result", () => {
  const request = { method: "POST", path: "/", query: { Action: "GetSessionToken" } };
  const planWith = (response) => {
    const catalog = buildCatalog(createAwsEndpoint("sts"), {
      mint: { connection: "api", summary: "Mint", request, response },
    });
    return planCall(catalog, { kind: "operation", operation: "mint", params: {} });
  };
  expect(() => planWith(undefined)).toThrow("creates or returns a credential");
  expect(planWith({ capture: { SessionToken: "minted" } }).detail).toBe("POST /?Action=GetSessionToken");
});

test.each([
  { body: "Action=ListUsers&Action=CreateAccessKey" },
  { body: "Action=ListUsers;%41ction=CreateAccessKey" },
  { body: "Action=ListUsers&Operation=CreateAccessKey" },
  { body: "Action=Create%41ccessKey" },
  { path: "/?Action=ListUsers", body: "Action=CreateAccessKey" },
  { headers: { "x-amz-target": "Iam.ListUsers" }, body: "Action=CreateAccessKey" },
  { headers: { "x-amz-target": "Iam.CreateAccessKey, Iam.ListUsers" } },
  { path: "/?Action=ListUsers", headers: { "content-encoding": "gzip" }, body: "data" },
  { path: "/service/Iam/operation/CreateAccessKey?Action=ListUsers" },
])("an ambiguous or repeated AWS action is refused: %j", (request) => {
  expect(getDecision({ ...createAwsEndpoint("iam"), allow: ["* /**"] }, request)).toContain("action is ambiguous");
});

test.each([
  [{ body: "Action=DescribeInstances" }, "session"],
  [{ headers: { "X-Amz-Target": "Logs_20140328.DescribeLogGroups" }, body: "{}" }, "session"],
  [{ path: "/?Action=StopInstances" }, "ask"],
  [{ body: "Action=DescribeVPCs" }, "ask"],
  [{ body: "Action=DescribeInstanceATTRIBUTE" }, "action DescribeInstanceAttribute"],
  [{ body: "Action=TerminateInstances" }, "TerminateInstances is out of scope"],
  [{ body: "Version=1" }, "no AWS action is out of scope"],
  [{ body: "Action=DescribeInstances&Action=TerminateInstances" }, "action is ambiguous"],
])("action rules decide %j: %s", (request, expected) => {
  const actions = { allow: ["Describe*"], ask: ["StopInstances", "DescribeVpcs"], deny: ["DescribeInstanceAttribute"] };
  expect(getDecision({ ...createAwsEndpoint("ec2"), allow: ["POST /"], actions }, request)).toMatch(
    new RegExp(`^${expected}$| ${expected}(?! for)`),
  );
});

const JSON_HEADERS = {
  "content-type": "application/x-amz-json-1.1",
  "x-amz-target": "Logs_20140328.DescribeLogGroups",
};

test.each([
  ["logs", { headers: JSON_HEADERS, body: "{}" }, "session"],
  ["s3", { method: "DELETE", path: "/report.csv?Action=DescribeObject" }, "no AWS action"],
  ["s3", { method: "DELETE", headers: JSON_HEADERS }, "no AWS action"],
  ["lambda", { headers: JSON_HEADERS, body: "{}" }, "no AWS action"],
  ["eks", { path: "/clusters", headers: JSON_HEADERS, body: "{}" }, "no AWS action"],
])("an action counts only where it selects the call: %s %j", (service, request, expected) => {
  const endpoint = { ...createAwsEndpoint(service), allow: ["* /**"], actions: { allow: ["Describe*"] } };
  expect(getDecision(endpoint, request)).toContain(expected);
});

test("the log and a denial name the AWS action", () => {
  const catalog = buildCatalog({ ...createAwsEndpoint("ec2"), allow: ["POST /"], actions: { ask: ["St*"] } });
  const [start, stop] = ["StartInstances", "StopInstances"].map((name) =>
    planCall(
      catalog,
      { kind: "http", connection: "api", method: "POST", path: "/" },
      createBody(Buffer.from(`Action=${name}`)),
    ),
  );
  expect(stop.detail).toBe("StopInstances: POST /");
  expect(stop.channel.getDenialTarget(stop.action).keys).not.toEqual(start.channel.getDenialTarget(start.action).keys);
});

test("a blob mount is planned as an ordinary upload", () => {
  const auth = { type: "oci-registry", username: "deploy", secret: "key" };
  const catalog = buildCatalog({ url: "https://registry.test", auth, allow: ["POST /v2/app/**"] });
  const path = "/v2/app/blobs/uploads/?mount=sha256:0&%66rom=private&digest-algorithm=sha256";
  const { action } = planCall(catalog, { kind: "http", connection: "api", method: "POST", path });
  expect(action.path).toBe("/v2/app/blobs/uploads/?digest-algorithm=sha256");
});
