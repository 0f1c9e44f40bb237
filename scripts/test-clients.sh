#!/usr/bin/env bash
# `npm run test:clients`: installs the real MCP clients and the servers, and runs test/clients. Arguments go to Vitest.
# It needs Linux and root. The tests run in a network namespace that has only loopback.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix="${XDG_CACHE_HOME:-$HOME/.cache}/sealpost-test-tools/clients"
npm install --prefix "$prefix" --no-audit --no-fund @anthropic-ai/claude-code@latest @openai/codex@latest verdaccio@latest
bash scripts/install-conda.sh gitea seaweedfs
source scripts/install.sh aws:awscli curl:curl git:git ip:iproute2 openssl:openssl sshd:openssh-server sudo:sudo tmux:tmux
exec unshare --net sh -c 'ip link set lo up && exec npx vitest run --config vitest.clients.config.ts "$@"' sh "$@"
