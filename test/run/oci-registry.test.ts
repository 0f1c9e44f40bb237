import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { getCondaProgram } from "../support/conda.ts";
import { hasPrograms } from "../support/requirements.ts";
import { startSealpost } from "../support/sealpost.ts";
import { startService } from "../support/tls.ts";
import { startUpstreamProxy } from "./fixture.ts";

const HELM = getCondaProgram("kubernetes-helm", "helm");
const PASSWORD = "reg_4f9c1e7ab2d0586e";
const TOKEN = "bearer_91d3c7e05ab84f26";

test.skipIf(!hasPrograms(HELM))("helm pulls a chart from a registry with token authentication", async () => {
  const contents = new Map();
  const registry = await startService(({ url, headers }, response) => {
    if (url.startsWith("/token") && headers.authorization === `Basic ${btoa(`robot:${PASSWORD}`)}`) {
      return response.end(JSON.stringify({ token: TOKEN }));
    }
    if (headers.authorization !== `Bearer ${TOKEN}`) {
      return response.writeHead(401, { "www-authenticate": `Bearer realm="https://${headers.host}/token"` }).end();
    }
    const { bytes, mediaType, digest, size } = contents.get(url.split("/").at(-1));
    response
      .writeHead(200, { "content-type": mediaType, "content-length": size, "docker-content-digest": digest })
      .end(bytes);
  });
  onTestFinished(registry.close);
  const auth = { type: "oci-registry", username: "robot", secret: "password" };
  const { url: proxy } = await startUpstreamProxy();
  const http = {
    url: `https://registry.service.test:${registry.port}`,
    proxy,
    ca: registry.ca,
    auth,
    allow: ["GET /v2/charts/app/**"],
  };
  const sealpost = await startSealpost({
    catalog: { connections: { charts: { purpose: "Test", http } } },
    secrets: { password: PASSWORD },
  });
  onTestFinished(sealpost.close);
  await sealpost.grant("charts");

  const addContent = (mediaType, bytes) => {
    const descriptor = {
      mediaType,
      digest: `sha256:${createHash("sha256").update(bytes).digest("hex")}`,
      size: Buffer.byteLength(bytes),
    };
    contents.set(descriptor.digest, { ...descriptor, bytes });
    return descriptor;
  };
  const metadata = JSON.stringify({ apiVersion: "v2", name: "app", version: "1.0.0" });
  mkdirSync(join(sealpost.dir, "app"));
  writeFileSync(join(sealpost.dir, "app/Chart.yaml"), metadata);
  const chart = execFileSync("tar", ["cz", "app"], { cwd: sealpost.dir });
  const config = addContent("application/vnd.cncf.helm.config.v1+json", metadata);
  const layers = [addContent("application/vnd.cncf.helm.chart.content.v1.tar+gzip", chart)];
  const manifest = addContent(
    "application/vnd.oci.image.manifest.v1+json",
    JSON.stringify({ schemaVersion: 2, config, layers }),
  );
  contents.set("1.0.0", contents.get(manifest.digest));

  // Go never sends a request for localhost through a proxy, so the registry has a name that the proxy resolves.
  const reference = `oci://registry.service.test:${registry.port}/charts/app`;
  const result = await sealpost.sp(["run", "--with", "charts", "--", HELM, "pull", reference, "--version", "1.0.0"]);
  expect(result.code, result.stderr).toBe(0);
  expect(readFileSync(join(sealpost.cwd, "app-1.0.0.tgz"))).toEqual(chart);
});
