apiVersion: apps/v1
kind: Deployment
metadata:
  name: ctrlmesh-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ctrlmesh.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.manager.replicas }}
  selector:
    matchLabels: {{- include "ctrlmesh.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "ctrlmesh.selector" . | nindent 8 }}
      {{- /* With both these and a PodMonitor, a Prometheus that follows both would count everything twice. */}}
      {{- $scrape := ternary dict (dict "prometheus.io/scrape" "true" "prometheus.io/port" "5441") (not (empty (.Values.prometheus.podMonitors).enabled)) }}
      {{- with merge (dict) .Values.manager.podAnnotations $scrape }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: ctrlmesh-manager
      {{- include "ctrlmesh.placement" (dict "component" .Values.manager "image" .Values.image) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "ctrlmesh.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        {{- if not (include "ctrlmesh.isOpenShift" .) }}
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: {{ include "ctrlmesh.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - ctrlmesh-manager
            - --namespace={{ .Release.Namespace }}
            - --log-level={{ .Values.manager.logLevel }}
            {{- with .Values.prometheus.url }}
            - {{ print "--prometheus-url=" . | quote }}
            {{- end }}
            - {{ print "--injection=" (include "ctrlmesh.injection" .) | quote }}
            {{- with (.Values.labelling).resources }}
            - --label-resources={{ join "," . }}
            - --label-rate={{ $.Values.labelling.rate | default 50 }}
            {{- end }}
            {{- if .Values.certificate.certManager.enabled }}
            - --certificate-dir=/etc/ctrlmesh/certificate
            {{- else }}
            - --certificate-renewal={{ .Values.certificate.renewal }}
            {{- end }}
          ports:
            - {name: webhooks, containerPort: 9443}
            - {name: admin, containerPort: 5441}
          {{- include "ctrlmesh.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.manager.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      {{- if .Values.certificate.certManager.enabled }}
          volumeMounts:
            - {name: certificate, mountPath: /etc/ctrlmesh/certificate, readOnly: true}
      volumes:
        - name: certificate
          secret: {secretName: ctrlmesh-manager-tls}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: ctrlmesh-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ctrlmesh.labels" . | nindent 4 }}
spec:
  selector: {{- include "ctrlmesh.selector" . | nindent 4 }}
  ports:
    - {name: webhooks, port: 443, targetPort: webhooks}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ctrlmesh-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ctrlmesh.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "ctrlmesh.selector" . | nindent 6 }}
