# Apply this or deployment.yaml, not both.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: widget-operator, namespace: widget-system}
spec:
  serviceName: widget-operator
  podManagementPolicy: Parallel
  replicas: 2
  selector:
    matchLabels: {app: widget-operator}
  template:
    metadata:
      labels: {app: widget-operator}
    spec:
      serviceAccountName: widget-operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: widget-operator:v1
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            periodSeconds: 2
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
