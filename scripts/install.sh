# shellcheck shell=bash
# Sourced with PROGRAM:DEBIAN-PACKAGE pairs. Installs what is missing, or names it, and then builds.

missing=""
for need in "$@"; do
  PATH="$PATH:/usr/sbin" command -v "${need%:*}" >/dev/null || [[ $need == /* && -d ${need%:*} ]] || missing="$missing ${need#*:}"
done
if [ -n "$missing" ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
  apt-get update -qq
  # shellcheck disable=SC2086
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
elif [ -n "$missing" ]; then
  echo "NOT INSTALLED:$missing. What needs them is SKIPPED, and under CI=true it fails." >&2
fi

[ -d node_modules ] || npm ci --ignore-scripts
npm run --silent build
