name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    # The tests make accounts, start sshd and enter namespaces, so they run as root in a throw-away Debian.
    container:
      image: node:26-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: bash .ci/run
  macos:
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v6
        with:
          node-version: 26
      - run: npm ci --ignore-scripts && npm run build
      - run: npx vitest run test/platform test/redact/redactor.test.ts
      # It starts the real daemon from its signed copy of Node, and checks that debuggers are refused.
      - run: node dist/sp.cjs drill
