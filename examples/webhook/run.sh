#!/bin/sh
# Runs the example operator with a routed webhook, and shows which pod admits a Widget in each of three namespaces.
# It needs ctrlmesh installed, Kubernetes 1.30 or later, and the image widget-operator:v1 (see ../operator).
set -eu
cd "$(dirname "$0")"
certs=$(mktemp -d)
trap 'rm -r "$certs"' EXIT

kubectl apply -f ../operator/deploy/crd.yaml -f ../operator/deploy/rbac.yaml
kubectl create namespace trial --dry-run=client -o yaml | kubectl apply -f -
openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=widget-webhook -keyout "$certs/tls.key" \
  -out "$certs/tls.crt" -addext subjectAltName=DNS:widget-webhook.widget-system.svc 2>/dev/null
kubectl create secret tls widget-webhook -n widget-system --cert "$certs/tls.crt" --key "$certs/tls.key"
sed "s|CA_BUNDLE|$(openssl base64 -A <"$certs/tls.crt")|" webhook.yaml | kubectl apply -f -
kubectl wait -n widget-system statefulset/widget-operator --for jsonpath='{.status.readyReplicas}'=5 --timeout 5m
listed() { kubectl get -n widget-system shardingconfig/widgets -o jsonpath='{.status.webhookShards[*].pods[*].podName}' | wc -w; }
# The manager lists a pod a moment after it is ready.
for _ in $(seq 60); do
  if [ "$(listed)" -eq 5 ]; then break; fi
  sleep 1
done

for namespace in trial default kube-system; do
  kubectl create -n $namespace -f ../operator/widget.yaml --dry-run=server \
    -o jsonpath='{.metadata.namespace}: admitted by {.metadata.annotations.example\.com/admitted-by}{"\n"}'
done
