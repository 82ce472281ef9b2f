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
{{- merge $image (dict "mode" .Values.mode) .Values.injection | toJson }}
{{- end }}

{{- /* Takes the values of one component, and the image's. */}}
{{- define "ctrlmesh.placement" -}}
nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") .component.nodeSelector | toYaml | nindent 2 }}
{{- with .component.priorityClassName }}
priorityClassName: {{ . }}
{{- end }}
{{- with .component.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "ctrlmesh.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: admin}
  periodSeconds: 2
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: admin}
  timeoutSeconds: 5
  failureThreshold: 6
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
