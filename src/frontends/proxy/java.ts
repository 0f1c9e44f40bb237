// The JVM ignores the proxy and CA variables, so `sp run` passes system properties in JAVA_TOOL_OPTIONS.
import { hash } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { HostPort } from "../../system/hosts.ts";

const JKS_MAGIC = 0xfeedfeed;
const JKS_VERSION = 2;
const JKS_TRUSTED_CERTIFICATE_TAG = 2;
/** A JKS file ends with the SHA-1 of its password, this constant and its content. The password is Java's default. */
const JKS_DIGEST_PREFIX = Buffer.concat([Buffer.from("changeit", "utf16le").swap16(), Buffer.from("Mighty Aphrodite")]);

/** Returns the options that send a JVM's requests to the proxy on `port`. */
export function listJavaProxyOptions(port: number, proxiedTargets: HostPort[]): string[] {
  const hasLoopbackTarget = proxiedTargets.some(({ host }) => /^(localhost|127\.[\d.]+|::1)$/.test(host));
  return [
    ...["http", "https"].flatMap((scheme) => [`-D${scheme}.proxyHost=127.0.0.1`, `-D${scheme}.proxyPort=${port}`]),
    // Java bypasses the proxy for loopback unless this property is empty.
    ...(hasLoopbackTarget ? ["-Dhttp.nonProxyHosts="] : []),
    // Maven 3.9 and later ignore the properties above without this one.
    "-Daether.connector.http.useSystemProperties=true",
    // A Gradle daemon would outlive the run, and retain its proxy and CA.
    "-Dorg.gradle.daemon=false",
  ];
}

/**
 * Writes the PEM `certificates` to a trust store in `directory`, and returns the option that selects it. The format is
 * JKS, which every Java version reads with no password.
 */
export function writeJavaTrustStore(directory: string, certificates: string[]): string {
  // Java cannot parse OpenSSL's TRUSTED CERTIFICATE format.
  const entries = certificates
    .filter((pem) => !pem.includes("TRUSTED CERTIFICATE"))
    .map((pem, index) => encodeEntry(`ca-${index}`, Buffer.from(pem.replace(/-----[A-Z ]+-----/g, ""), "base64")));
  const header = [JKS_MAGIC, JKS_VERSION, entries.length].map((value) => encodeInteger(value, 4));
  const content = Buffer.concat([...header, ...entries]);
  const path = join(directory, "truststore.jks");
  writeFileSync(path, Buffer.concat([content, hash("sha1", Buffer.concat([JKS_DIGEST_PREFIX, content]), "buffer")]));
  return `-Djavax.net.ssl.trustStore=${/\s/.test(path) ? `"${path}"` : path}`;
}

function encodeEntry(alias: string, certificate: Buffer): Buffer {
  const creationTime = Buffer.alloc(8);
  return Buffer.concat([
    encodeInteger(JKS_TRUSTED_CERTIFICATE_TAG, 4),
    addLengthPrefix(Buffer.from(alias), 2),
    creationTime,
    addLengthPrefix(Buffer.from("X.509"), 2),
    addLengthPrefix(certificate, 4),
  ]);
}

function addLengthPrefix(bytes: Buffer, lengthSize: number): Buffer {
  return Buffer.concat([encodeInteger(bytes.length, lengthSize), bytes]);
}

function encodeInteger(value: number, byteCount: number): Buffer {
  const bytes = Buffer.alloc(byteCount);
  bytes.writeUIntBE(value, 0, byteCount);
  return bytes;
}
