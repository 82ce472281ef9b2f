{{- range (.Values.rehearsal).namespaces }}
---
# What the manager needs to run a plan's shadows. Whoever may create pods can act as any ServiceAccount of their namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ctrlmesh-rehearsal
  namespace: {{ . | quote }}
  labels: {{- include "ctrlmesh.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [pods, pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ctrlmesh-rehearsal
  namespace: {{ . | quote }}
  labels: {{- include "ctrlmesh.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ctrlmesh-rehearsal}
subjects:
  - {kind: ServiceAccount, name: ctrlmesh-manager, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
