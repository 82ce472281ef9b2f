#!/bin/bash
# Prints the image busybox:test as `docker save` would. It only sleeps, so it is the pause image too.
set -euo pipefail
cd "$(mktemp -d)"

mkdir -p root/bin root/etc root/tmp
chmod 1777 root/tmp
cp "$(command -v busybox)" root/bin/busybox
for applet in $(busybox --list); do
  [[ $applet == busybox ]] || ln root/bin/busybox "root/bin/$applet"
done
tar -C root -cf layer.tar .

cat >config.json <<JSON
{
  "os": "linux",
  "architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')",
  "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep infinity & wait"]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -d' ' -f1)"]}
}
JSON
echo '[{"Config": "config.json", "RepoTags": ["busybox:test"], "Layers": ["layer.tar"]}]' >manifest.json
tar -c manifest.json config.json layer.tar
