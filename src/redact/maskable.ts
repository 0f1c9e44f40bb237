/** A shorter value would match ordinary text, so it is not masked. In bytes. */
export const MIN_MASKED_LENGTH = 8;

/** Lowercase values of at least `MIN_MASKED_LENGTH` bytes that occur in ordinary code, configuration and output. */
const COMMON_WORDS = new Set(
  `production development preproduction integration acceptance unittest localdev nonproduction
  localhost localhost.localdomain host.docker.internal internal external loopback hostname
  example.com example.org example.net www.example.com localstack
  postgres postgresql sqlserver cassandra clickhouse cockroach cockroachdb couchbase dynamodb
  influxdb memcached rabbitmq activemq zookeeper elasticsearch opensearch meilisearch keycloak minioadmin wordpress
  kubernetes terraform prometheus database databases information_schema homestead superset sonarqube nextcloud
  password passwords passphrase changeme changeit change-me change_me username administrator superuser anonymous
  readonly readwrite read-only read-write developer operator customer maintainer sysadmin webmaster postmaster
  placeholder undefined required optional disabled verify-full verify-ca standard automatic defaults redacted
  critical warnings information combined filesystem sendmail frontend application services
  experimental community enterprise business personal security settings template upstream
  application/json text/plain text/html en_us.utf-8 en_gb.utf-8 utf8mb4_unicode_ci
  12345678 123456789 1234567890 abcdefgh`.split(/\s+/),
);

const COMMON_PATTERNS = [
  // A loopback or wildcard address, alone or as an origin.
  /^([a-z][a-z0-9+]*:\/\/)?(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\])(:\d{1,5})?\/?$/,
  // A region of AWS or Google Cloud.
  /^(us|eu|ap|sa|ca|me|af|europe|asia|australia)(-gov)?-(north|south|east|west|central){1,2}-?\d[a-f]?$/,
  // A short run of one character, which also matches padding and masks.
  /^(.)\1{0,63}$/,
];

export type UnmaskableReason = "too short" | "too common";

/** Returns why masking `value` would alter ordinary data, or undefined if `value` can be masked. */
export function getUnmaskableReason(value: string): UnmaskableReason | undefined {
  const normalized = value.trim().toLowerCase();
  if (Buffer.byteLength(value.trim()) < MIN_MASKED_LENGTH) return "too short";
  const isCommon = COMMON_WORDS.has(normalized) || COMMON_PATTERNS.some((pattern) => pattern.test(normalized));
  return isCommon ? "too common" : undefined;
}

/** Whether `value`, a stored secret or a component of one, is masked in output. */
export function isMaskable(value: string): boolean {
  return getUnmaskableReason(value) === undefined;
}
