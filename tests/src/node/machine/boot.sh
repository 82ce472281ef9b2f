#!/bin/bash
# Pid 1 of a node, in namespaces of its own: furnishes the machine, then runs its daemons until one of them ends.
#
# It starts in the node's directory, which holds kubeconfig, ca.crt and signer.key and gets a log for each daemon.
# usage: boot.sh NODE_NAME NODE_ADDRESS KUBERNETES_MINOR_VERSION
set -euo pipefail
name=$1 address=$2 minor=$3
machine=$(dirname "$0")

# The usual paths are the node's own, so that hostPath volumes work. The host's files cannot be written at all.
furnish_files() {
  mkdir -p run/ctrlmesh-sandbox var/lib var/log var/tmp tmp
  ln -s /run var/run
  mount --bind var /var
  mount --bind tmp /tmp
  mount --rbind /run/ctrlmesh-sandbox run/ctrlmesh-sandbox
  mount --rbind run /run
  echo "127.0.0.1 localhost $name" >hosts
  mount --bind hosts /etc/hosts
  mount -o remount,bind,ro /
  cp -r "$machine" /run/machine
  chmod +x /run/machine/runc.sh
}

# Only net.* has a namespace. kubelet insists on some other values, so it is shown files that already hold them.
furnish_kernel() {
  mount -t sysfs -o ro sysfs /sys
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mount --bind /dev/null /dev/kmsg
  mount --bind /proc/sys/net /proc/sys/net
  mount --rbind /proc/sys /proc/sys
  mount -o remount,bind,ro /proc/sys
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
  echo 1 >/proc/sys/net/ipv4/ip_forward
  hostname "$name"
  # A cgroup with children should hold no process.
  mkdir /sys/fs/cgroup/daemons
  echo 1 >/sys/fs/cgroup/daemons/cgroup.procs
}

daemon() {
  "$@" >"$1.log" 2>&1 &
}

furnish_files
furnish_kernel
mount --make-rshared /

daemon containerd --config=/run/machine/containerd.toml
controller=(--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=200 --kube-api-burst=400)
kubelet=(--kubeconfig=kubeconfig --config=/run/machine/kubelet.yaml --node-ip="$address")
proxy_mode=nftables
if ((minor < 31)); then proxy_mode=iptables; fi
if ((minor < 24)); then
  controller+=(--port=0)
  kubelet+=(--container-runtime=remote --feature-gates=LocalStorageCapacityIsolation=false)
fi
daemon kube-controller-manager "${controller[@]}" --root-ca-file=ca.crt \
  --service-account-private-key-file=signer.key --flex-volume-plugin-dir=/var/lib/volume-plugins
daemon kube-scheduler "${controller[@]}"
# Masquerading lets a reply cross the bridge on kernels without br_netfilter. conntrack's limits are the host's.
daemon kube-proxy --kubeconfig=kubeconfig --proxy-mode=$proxy_mode --masquerade-all --oom-score-adj=0 \
  --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0

bash /run/machine/busybox-image.sh >/tmp/busybox.tar
until [[ -S /run/containerd/containerd.sock ]]; do
  kill -0 %1
  sleep 0.05
done
ctr --namespace=k8s.io images import /tmp/busybox.tar
daemon kubelet "${kubelet[@]}" --container-runtime-endpoint=unix:///run/containerd/containerd.sock

wait -n || true
echo "a daemon has ended; these were still running:"
jobs -r
exit 1
