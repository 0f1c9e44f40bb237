#!/usr/bin/env bash
# `npm run bench [-- SUITE…]`: installs the peers under .bench, builds, and prints each row beside its peer.
set -euo pipefail
cd "$(dirname "$0")/.."

source scripts/install.sh ansible-pull:ansible-core bwrap:bubblewrap chromium:chromium curl:curl git:git nginx:nginx-light \
  openssl:openssl /usr/sbin/pgbouncer:pgbouncer rg:ripgrep socat:socat ssh:openssh-client sshd:openssh-server sudo:sudo
if [ ! -d .bench/node_modules ]; then
  npm install --prefix .bench --ignore-scripts --engine-strict=false --no-audit --no-fund --save-exact \
    @ivotoby/openapi-mcp-server@1.16.1 @anthropic-ai/sandbox-runtime@0.0.84 >&2
fi
if [ ! -d .bench/node_modules/@bytebase/dbhub ]; then
  npm install --prefix .bench --ignore-scripts --engine-strict=false --no-audit --no-fund --save-exact @bytebase/dbhub@2.1.0 >&2
fi
if [ ! -d .bench/node_modules/mcp-remote ]; then
  npm install --prefix .bench --ignore-scripts --engine-strict=false --no-audit --no-fund --save-exact mcp-remote@0.18.3 >&2
fi
bash scripts/install-conda.sh postgresql=18 mitmproxy=12 etcd kubernetes-client kubernetes-server
exec node bench/main.ts "$@"
