#!/bin/bash
# Installs what a Debian system with Rust lacks to compile for another architecture.
# usage: cross-toolchain.sh amd64|arm64
set -euo pipefail
arch=$1
case $arch in
  amd64) cpu=x86_64 ;;
  arm64) cpu=aarch64 ;;
  *) echo "ctrlmesh is built for amd64 and arm64, not for '$arch'" >&2 && exit 1 ;;
esac

if ! command -v "$cpu-linux-gnu-gcc" >/dev/null; then
  apt-get update
  apt-get install --yes --no-install-recommends "gcc-${cpu/_/-}-linux-gnu" "libc6-dev-$arch-cross"
fi
if [[ $cpu != "$(uname -m)" ]] && command -v rustup >/dev/null; then
  rustup target add "$cpu-unknown-linux-gnu"
fi
