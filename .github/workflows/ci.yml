name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, targets: test lint lint-workflows }
          - { runner: ubuntu-24.04-arm, targets: test lint }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    # Debian has LLVM 22. The tests of hosts and of containers make namespaces.
    container:
      image: rust:1-bookworm
      options: --privileged --init --shm-size 2g
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: make ${{ matrix.targets }}
