#!/bin/busybox sh
# shellcheck shell=dash
# Pid 1 of a guest: makes of the whole machine what the sandbox is, and runs the tests in it.
#
# Its root is the sandbox's, read-only. This file system stays behind that, since the kernel loads modules from here.
set -eu
/bin/busybox mkdir -p /sbin /usr/bin /usr/sbin /proc /host
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s
export PATH=/sbin:/bin:/usr/sbin:/usr/bin
trap 'poweroff -f' EXIT

# The kernel asks for any other module by itself.
modprobe -a virtio_pci virtio_net 9pnet_virtio 9p iptable_nat ip6table_nat
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
sandbox=/host/run/ctrlmesh-sandbox
mkdir /programs
mount --bind $sandbox/bin /programs
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
mount -t tmpfs -o mode=755 tmpfs /host/run
mkdir -p $sandbox/bin $sandbox/tmp
chmod 1777 $sandbox/tmp
mount --move /programs $sandbox/bin
cp /external-cluster $sandbox

if [ "${CGROUPS:?}" = v2 ]; then
  mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
else
  mount -t tmpfs -o mode=755 tmpfs /host/sys/fs/cgroup
  for controller in cpu memory pids; do
    mkdir /host/sys/fs/cgroup/$controller
    mount -t cgroup -o $controller cgroup /host/sys/fs/cgroup/$controller
  done
fi

# QEMU's own network leads to the sandbox's, where the apiserver is. It knows only the guest's first addresses.
echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_ra
# Or masquerading would prefer a global address of another link to this one's site-local address.
echo 1 >/proc/sys/net/ipv6/conf/eth0/use_oif_addrs_only
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
ip address add fec0::15/64 dev eth0
ip route add default via 10.0.2.2
ip -6 route add default via fec0::2

# As a container runtime may. One test lowers it.
ulimit -l unlimited
echo "guest: Linux $(uname -r), with $(awk '$3 ~ /^cgroup/ { print $3 }' /proc/mounts | uniq | xargs)"
chroot /host /bin/sh -ec "$(cat /run-tests)"
