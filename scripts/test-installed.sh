#!/usr/bin/env bash
# Packs Sealpost, installs it in a scratch directory, and runs tests against that: the guides, unless arguments name others.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix="$(mktemp -d)"
trap 'rm -rf "$prefix"' EXIT
# Some guides run it as other users.
chmod 755 "$prefix"
npm install --global --silent --prefix "$prefix" "$prefix/$(npm pack --silent --pack-destination "$prefix")"
INSTALLED_SP="$prefix/bin/sp" npx vitest run "${@:-test/docs}"
