apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Nothing outside the sandbox can reach it.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /var/lib/volume-plugins
# Whatever the host's disk and memory look like, no pod is evicted and no image is collected.
evictionHard: {memory.available: 0%}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
kubeAPIQPS: 100
kubeAPIBurst: 200
