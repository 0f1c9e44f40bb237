#!/usr/bin/env bash
# Installs each conda-forge package specification in the arguments into a prefix of its own, named after the package.
# test/support/conda.ts finds the programs there. Without micromamba it only names what is missing.
set -euo pipefail

tools_directory="${XDG_CACHE_HOME:-$HOME/.cache}/sealpost-test-tools"
for specification in "$@"; do
  prefix="$tools_directory/${specification%%=*}"
  if [ -d "$prefix/bin" ]; then
    continue
  elif command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$specification"
  else
    echo "NOT INSTALLED: $specification needs micromamba. Its tests are SKIPPED, and under CI=true they fail." >&2
  fi
done
