{{- if (.Values.prometheus.podMonitors).enabled }}
{{- $labels := merge (dict) (include "ctrlmesh.labels" . | fromYaml) (.Values.prometheus.podMonitors.labels | default dict) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ctrlmesh-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "ctrlmesh.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ctrlmesh-node
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ctrlmesh, app.kubernetes.io/component: node}
  podMetricsEndpoints:
    # Each series has the namespace and name of the meshed pod that it is about.
    - {port: admin, honorLabels: true}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ctrlmesh-sidecars
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  namespaceSelector: {any: true}
  # A pod with a policy file has no label of ours, but only a sidecar has this port.
  selector: {}
  podMetricsEndpoints:
    - port: ctrlmesh-admin
{{- end }}
