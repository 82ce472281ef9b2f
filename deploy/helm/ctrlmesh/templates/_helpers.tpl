{{- /* Names are fixed: the webhooks and CRDs are cluster-wide, so a cluster has one release. */}}

{{- define "ctrlmesh.selector" -}}
app.kubernetes.io/name: ctrlmesh
app.kubernetes.io/component: manager
{{- end }}

{{- define "ctrlmesh.labels" -}}
app.kubernetes.io/name: ctrlmesh
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "ctrlmesh.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "ctrlmesh.injection" -}}
{{- $image := dict "image" (include "ctrlmesh.image" .) "imagePullPolicy" .Values.image.pullPolicy "imagePullSecrets" .Values.image.pullSecrets }}
{{- merge $image .Values.injection | toJson }}
{{- end }}

{{- define "ctrlmesh.webhookMetadata" -}}
name: ctrlmesh
labels: {{- include "ctrlmesh.labels" . | nindent 2 }}
{{- if .Values.certificate.certManager.enabled }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/ctrlmesh-manager
{{- end }}
{{- end }}

{{- define "ctrlmesh.injector" -}}
clientConfig:
  service: {name: ctrlmesh-manager, namespace: {{ .Release.Namespace | quote }}, path: /inject}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
admissionReviewVersions: [v1]
sideEffects: None
# Uninjected, a pod that has asked for ctrlmesh would act on every shard.
failurePolicy: Fail
# Containers that a later webhook adds need the trust directory too.
reinvocationPolicy: IfNeeded
{{- end }}
