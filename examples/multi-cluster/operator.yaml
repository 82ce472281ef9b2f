# The example operator, driving three more clusters. Each needs ../operator/deploy/crd.yaml. In this one:
#
#   kubectl apply -f ../operator/deploy/crd.yaml -f ../operator/deploy/rbac.yaml
#   kubectl create secret generic members -n widget-system --from-file=east --from-file=west --from-file=south
#   kubectl apply -f policy.yaml -f operator.yaml
#   ctrlmesh status -n widget-system
#
# Each file is a kubeconfig with one cluster. Its server may be a gateway's URL on this cluster's apiserver.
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
      labels: {app: widget-operator, ctrlmesh.kusionstack.io/enable-proxy: "true"}
      annotations:
        ctrlmesh.kusionstack.io/kubeconfigs: east=/members/east, west=/members/west, south=/members/south
    spec:
      serviceAccountName: widget-operator
      containers:
        - name: operator
          image: widget-operator:v1
          env:
            - {name: MEMBER_KUBECONFIGS, value: "/members/east:/members/west:/members/south"}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            periodSeconds: 2
          volumeMounts:
            - {name: members, mountPath: /members, readOnly: true}
      volumes:
        - name: members
          secret: {secretName: members}
