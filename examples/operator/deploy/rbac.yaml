apiVersion: v1
kind: Namespace
metadata:
  name: widget-system
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: widget-operator, namespace: widget-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: widget-operator
rules:
  - {apiGroups: [example.com], resources: [widgets], verbs: [get, list, watch]}
  - {apiGroups: [example.com], resources: [widgets/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: widget-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: widget-operator}
subjects:
  - {kind: ServiceAccount, name: widget-operator, namespace: widget-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: widget-operator-election, namespace: widget-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [widget-operator-lock], verbs: [get, update]}
  # RBAC cannot limit a create by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: widget-operator-election, namespace: widget-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: widget-operator-election}
subjects:
  - {kind: ServiceAccount, name: widget-operator, namespace: widget-system}
