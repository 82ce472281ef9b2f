#!/bin/sh
# runc without resource limits, which it could not set: the node's cgroup subtree has no controllers.
set -eu
previous=
for argument; do
  if [ "$previous" = --bundle ]; then
    jq 'del(.linux.resources | .cpu, .memory, .pids, .hugepageLimits, .unified)' \
      "$argument/config.json" >"$argument/unlimited.json"
    mv "$argument/unlimited.json" "$argument/config.json"
  fi
  previous=$argument
done
exec runc "$@"
