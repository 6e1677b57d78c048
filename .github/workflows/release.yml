name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    # Debian has LLVM 22. The tests of hosts and of containers make namespaces, and so does the emulation of Arm.
    container:
      image: rust:1-bookworm
      options: --privileged --init --shm-size 2g
    # The checkout belongs to another user than the container's.
    env:
      GIT_CONFIG_COUNT: 1
      GIT_CONFIG_KEY_0: safe.directory
      GIT_CONFIG_VALUE_0: "*"
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: make test lint test-mpis test-arm
      - run: make release
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
