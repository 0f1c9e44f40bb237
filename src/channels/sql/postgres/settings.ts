/** Settings that affect only the session's own formatting, planning, name resolution and timeouts. */
const ALLOW_LISTED_SETTINGS = new Set(
  `application_name bytea_output check_function_bodies client_min_messages datestyle extra_float_digits
  idle_in_transaction_session_timeout intervalstyle jit lock_timeout restrict_nonsystem_relation_kind row_security
  search_path statement_timeout synchronize_seqscans timezone transaction_timeout xmloption`.split(/\s+/),
);

/** Settings that alter how statements parse, with the values under which the server agrees with the classifier. */
const PARSER_SETTINGS = new Map([
  ["standard_conforming_strings", /^(on|true)$/i],
  ["client_encoding", /^(utf-?8|unicode)$/i],
  ["backslash_quote", /^safe_encoding$/i],
  ["transform_null_equals", /^(off|false)$/i],
  ["array_nulls", /^(on|true)$/i],
]);

/** Settings that the read-only transaction and the row count depend on. */
const PROTECTED_SETTINGS = new Set(["transaction_read_only", "default_transaction_read_only", "track_counts"]);
const IDENTITY_SETTINGS = new Set(["role", "session_authorization"]);

/** `name` is in lower case. `value` is undefined for a reset, or if it is not a constant. */
export function classifySetting(name: string, value: string | undefined): "allowed" | "write" | "identity" | "refused" {
  if (IDENTITY_SETTINGS.has(name)) return "identity";
  if (PROTECTED_SETTINGS.has(name)) return "refused";
  const safeValue = PARSER_SETTINGS.get(name);
  if (safeValue) return safeValue.test(value ?? "") ? "allowed" : "refused";
  return ALLOW_LISTED_SETTINGS.has(name) || name.startsWith("enable_") ? "allowed" : "write";
}
