apiVersion: v1
kind: ServiceAccount
metadata:
  name: ctrlmesh-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ctrlmesh.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ctrlmesh-manager
  labels: {{- include "ctrlmesh.labels" . | nindent 4 }}
rules: {{- .Files.Get "files/controller-rules.yaml" | nindent 2 }}
  {{- if not .Values.certificate.certManager.enabled }}
  # To publish its certificate.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [ctrlmesh]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ctrlmesh-manager
  labels: {{- include "ctrlmesh.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ctrlmesh-manager}
subjects:
  - {kind: ServiceAccount, name: ctrlmesh-manager, namespace: {{ .Release.Namespace | quote }}}
