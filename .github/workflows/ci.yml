name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CARGO_TERM_COLOR: always
  # The committed eBPF object is compared with what this release builds.
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt,rust-src
      # xtask uses it for whatever the runner lacks, or has too old.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install what a node needs besides Docker's containerd and runc
        run: sudo apt-get update && sudo apt-get install --yes busybox-static containernetworking-plugins
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ctrlmesh
            ~/.cache/go-build
            ~/.cargo/registry
            ~/go/pkg/mod
            target
          key: ${{ runner.os }}-${{ env.RUSTUP_TOOLCHAIN }}-${{ hashFiles('**/Cargo.lock', '**/go.sum', 'xtask/src/**') }}
          restore-keys: ${{ runner.os }}-${{ env.RUSTUP_TOOLCHAIN }}-
      - name: Check and test
        run: .ci/run
