#!/usr/bin/env bash
# `npm test`: installs what is missing, builds, and runs the tests. Arguments go to Vitest.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck disable=SC2046
bash scripts/install-conda.sh $(<scripts/conda-packages.txt)
# shellcheck disable=SC2046
source scripts/install.sh $(<scripts/debian-packages.txt)
exec npx vitest run "$@"
