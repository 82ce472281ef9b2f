#!/bin/bash
# Builds the four programs of the checkout that it is run in, and puts them in a directory.
# usage: binaries.sh amd64|arm64 PROFILE DIR [CARGO_FLAG]...
set -euo pipefail
arch=$1 profile=$2 out=$3
shift 3
programs=(ctrlmesh ctrlmesh-agent ctrlmesh-init ctrlmesh-manager)
cpu=${arch/amd64/x86_64} && cpu=${cpu/arm64/aarch64}
built=${CARGO_TARGET_DIR:-target}

# A native build names no target, so that it shares its output with a plain `cargo build`.
if [[ $cpu != "$(uname -m)" ]]; then
  target=$cpu-unknown-linux-gnu
  set -- "$@" --target="$target" --config="target.$target.linker='$cpu-linux-gnu-gcc'"
  built+=/$target
fi
cargo build --locked --profile="$profile" "${programs[@]/#/--bin=}" "$@"

mkdir -p "$out"
for program in "${programs[@]}"; do
  "$cpu-linux-gnu-strip" --strip-debug -o "$out/$program" "$built/${profile/#dev/debug}/$program"
  chmod 755 "$out/$program"
done
