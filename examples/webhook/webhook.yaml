# The example operator with its webhook, in a canary and two other shards. run.sh applies it.
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: ShardingConfig
metadata: {name: widgets, namespace: widget-system}
spec:
  controller: {leaderElectionName: widget-operator-lock}
  webhook: {certDir: /certs, port: 9443}
  root:
    prefix: widgets
    targetStatefulSet: widget-operator
    canary: {replicas: 1, inNamespaces: [trial]}
    auto: {shardingSize: 2, everyShardReplicas: 2}
    resourceSelector:
      - relateResources: [{apiGroups: [example.com], resources: [widgets]}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: widget-operator, namespace: widget-system}
spec:
  serviceName: widget-operator
  podManagementPolicy: Parallel
  updateStrategy: {type: OnDelete}
  replicas: 5
  selector:
    matchLabels: {app: widget-operator}
  template:
    metadata:
      labels: {app: widget-operator, ctrlmesh.kusionstack.io/enable-proxy: "true"}
    spec:
      serviceAccountName: widget-operator
      containers:
        - name: operator
          image: widget-operator:v1
          env:
            - {name: WEBHOOK_CERT_DIR, value: /certs}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          startupProbe:
            tcpSocket: {port: 9443}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {scheme: HTTPS, path: /healthz, port: 9443}
            periodSeconds: 2
          # As for any pod behind a Service: calls may come until every node knows that it is going.
          lifecycle:
            preStop: {sleep: {seconds: 3}}
          volumeMounts:
            - {name: certs, mountPath: /certs, readOnly: true}
      volumes:
        - name: certs
          secret: {secretName: widget-webhook}
---
apiVersion: v1
kind: Service
metadata: {name: widget-webhook, namespace: widget-system}
spec:
  selector: {app: widget-operator}
  ports:
    - {port: 443, targetPort: 9443}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: widgets}
webhooks:
  - name: widgets.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service: {namespace: widget-system, name: widget-webhook, path: /mutate-example-com-v1-widget}
      caBundle: CA_BUNDLE
    rules:
      - {apiGroups: [example.com], apiVersions: [v1], resources: [widgets], operations: [CREATE]}
