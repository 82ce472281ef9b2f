# The rules of the ClusterRole that ctrlmesh-manager's controllers need. The tests run it under just these.
- apiGroups: [ctrlmesh.kusionstack.io]
  resources: [shardingconfigs, circuitbreakers, faultinjections]
  verbs: [list, watch]
- apiGroups: [ctrlmesh.kusionstack.io]
  resources: [shardingconfigs/status, circuitbreakers/status, faultinjections/status]
  verbs: [patch]
# A root's children, and the resourceSelector of a root from before that was required.
- apiGroups: [ctrlmesh.kusionstack.io]
  resources: [shardingconfigs]
  verbs: [create, update, patch, delete]
# It deletes a pod to hand its shard over, to free or move a slot of a root's Deployment, or to change its revision.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, delete]
# Whether a workload's size fits its root, and which of its pods are the newer.
- apiGroups: [apps]
  resources: [statefulsets, deployments, replicasets]
  verbs: [get]
# A rollout keeps the templates of its two revisions, and pauses one that has failed.
- apiGroups: [apps]
  resources: [controllerrevisions]
  verbs: [get, list, create, delete]
- apiGroups: [ctrlmesh.kusionstack.io]
  resources: [circuitbreakers]
  verbs: [create, update, delete]
# The agents' Leases, and its own election.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, patch, delete]
# Grants to agents. It has neither escalate nor bind, so it can grant only what is listed here.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
# Never used, only granted: the renamed lock of an operator that keeps its lock in one of these.
- apiGroups: [""]
  resources: [configmaps, endpoints]
  verbs: [get, update, patch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
