#!/bin/bash
# Unpacks iptables and the libraries that it and ctrlmesh need, for any architecture, into an empty directory.
# usage: system-files.sh amd64|arm64 CACHE_DIR ROOT
set -euo pipefail
arch=$1 cache=$2 root=$3

# With a state of its own, apt takes nothing for installed, and fetches every dependency.
apt=(apt-get --quiet=2 "-oAPT::Architecture=$arch" "-oAPT::Architectures=$arch" -oAPT::Sandbox::User=root
  -oAcquire::Languages=none "-oDir::State::Status=$cache/status" "-oDir::State::Lists=$cache/lists"
  "-oDir::Cache=$cache")
mkdir -p "$cache/lists/partial" "$cache/archives/partial"
touch "$cache/status"
"${apt[@]}" update
"${apt[@]}" autoclean
"${apt[@]}" install --download-only --no-install-recommends iptables libgcc-s1

mkdir -p "$root"/{usr/lib,usr/lib64,usr/sbin,var/lib/dpkg/status.d}
ln -s usr/lib usr/lib64 usr/sbin "$root"
for package in "$cache"/archives/*.deb; do
  dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
  # Where vulnerability scanners look in an image that has no package manager.
  dpkg-deb --field "$package" >"$root/var/lib/dpkg/status.d/$(dpkg-deb --field "$package" Package)"
done

cd "$root"
find usr/share -mindepth 1 -depth ! -type d ! -name copyright -delete
find usr/sbin -mindepth 1 ! -name 'xtables-*-multi' ! -name 'ip*tables-nft*' ! -name 'ip*tables-legacy*' -delete
rm -rf usr/bin usr/lib/*/gconv
find usr/share -depth -type d -empty -delete
install -d -m 1777 tmp
printf '%s\n' root:x:0:0::/:/nonexistent ctrlmesh:x:1359:1359::/:/nonexistent >etc/passwd
printf '%s\n' root:x:0: ctrlmesh:x:1359: >etc/group
cp --dereference /etc/os-release etc/
