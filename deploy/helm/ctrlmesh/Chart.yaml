apiVersion: v2
name: ctrlmesh
description: Shards, canaries and guards Kubernetes operators, with no change to the operator
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.21.0-0"
