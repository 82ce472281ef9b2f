#!/bin/bash
# Samples the agent in `cargo xtask bench peers`, and rewrites hot-functions.txt. It needs root and perf.
set -euo pipefail
cd "$(dirname "$0")/../.."
agent=$PWD/target/release/ctrlmesh-agent
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
export CARGO_PROFILE_RELEASE_STRIP=false

# The first run builds. A figure that misses its target fails a run, and does not matter here.
cargo xtask bench peers -- --rounds=1 || true
perf record --quiet --event=cpu-clock:u --freq=10000 --no-buildid --output="$work/samples" -- \
  cargo xtask bench peers -- --rounds=3 || true

# perf looks for the symbols at the path that the agent had in the sandbox.
install -D "$agent" "$work/run/ctrlmesh-sandbox/bin/ctrlmesh-agent"
perf report --input="$work/samples" --symfs="$work" --dsos=ctrlmesh-agent --no-demangle --stdio --quiet \
  --fields=sample,symbol > "$work/report"
nm --defined-only --print-size --radix=d "$agent" > "$work/symbols"

# The hashes in a name change with every build, so they become wildcards. A name then stands for all instances of a
# generic function. Those with the most samples for their size come first.
awk '
  FILENAME ~ /report$/ { samples[$3] += $1; next }
  $3 ~ /^[tT]$/ && $4 ~ /^_(ZN|R)/ {
    name = $4
    sub(/17h[0-9a-f]+E(\..*)?$/, "17h*", name)
    if (name ~ /^_R/) gsub(/Cs[0-9A-Za-z]+_|B[0-9A-Za-z]?[0-9A-Za-z]?_|\..*/, "*", name)
    size[name] += $2
    at[$1] += samples[$4]
    names[$1, name]
  }
  END {
    # Functions with the same code share an address, and any of their names may be that of the section.
    for (key in names) { split(key, part, SUBSEP); total[part[2]] += at[part[1]] }
    for (name in total) if (total[name] > 1) printf "%.9f %s\n", total[name] / size[name], name
  }
' "$work/report" "$work/symbols" | LC_ALL=C sort --reverse --numeric-sort | cut -d ' ' -f 2 > "$work/names"
[[ -s $work/names ]] || { echo "perf has no samples of $agent" >&2 && exit 1; }
cp "$work/names" ctrlmesh-agent/link/hot-functions.txt
