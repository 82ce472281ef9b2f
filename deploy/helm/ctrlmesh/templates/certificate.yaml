{{- $labels := include "ctrlmesh.labels" . | nindent 4 }}
{{- $namespace := .Release.Namespace | quote }}
{{- if not .Values.certificate.certManager.enabled }}
# The manager fills this. It is made here so that the manager need not create Secrets, and so that it goes with the release.
apiVersion: v1
kind: Secret
metadata:
  name: ctrlmesh-webhook
  namespace: {{ $namespace }}
  labels: {{- $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ctrlmesh-webhook
  namespace: {{ $namespace }}
  labels: {{- $labels }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [ctrlmesh-webhook], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ctrlmesh-webhook
  namespace: {{ $namespace }}
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ctrlmesh-webhook}
subjects:
  - {kind: ServiceAccount, name: ctrlmesh-manager, namespace: {{ $namespace }}}
{{- else }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: ctrlmesh-manager
  namespace: {{ $namespace }}
  labels: {{- $labels }}
spec:
  secretName: ctrlmesh-manager-tls
  dnsNames: [ctrlmesh-manager.{{ .Release.Namespace }}.svc]
  issuerRef: {{ .Values.certificate.certManager.issuerRef | default (dict "name" "ctrlmesh-ca") | toJson }}
{{- if not .Values.certificate.certManager.issuerRef }}
---
# A CA that outlasts many certificates, so that renewing one does not change what the apiserver trusts.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: ctrlmesh-ca
  namespace: {{ $namespace }}
  labels: {{- $labels }}
spec:
  ca: {secretName: ctrlmesh-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: ctrlmesh-ca
  namespace: {{ $namespace }}
  labels: {{- $labels }}
spec:
  isCA: true
  commonName: ctrlmesh-ca
  secretName: ctrlmesh-ca
  duration: 87600h
  privateKey: {rotationPolicy: Never}
  issuerRef: {name: ctrlmesh-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: ctrlmesh-self-signed
  namespace: {{ $namespace }}
  labels: {{- $labels }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
