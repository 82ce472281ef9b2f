//! Objects in the shapes and sizes that real clusters hold.

use ctrlmesh_tests::{Value, json};

const IMAGE_DIGEST: &str = "sha256:5f1c0d7e9a3b48c2a6d0e4f8b2c6a0d4e8f2b6c0a4d8e2f6b0c4a8d2e6f0b4c8";
const CONTAINERS: [&str; 2] = ["checkout", "log-shipper"];

/// About 128 KiB of JSON text. Inside a JSON list it is a string dense with escapes, a scanner's worst case.
pub fn dashboard() -> String {
    let panel = |id: usize| {
        json!({
            "id": id,
            "type": "timeseries",
            "title": format!("Request rate of route {id}"),
            "gridPos": {"h": 8, "w": 12, "x": id % 2 * 12, "y": id / 2 * 8},
            "targets": [{"expr": format!(r#"sum by (code) (rate(http_requests_total{{route="/v1/{id}"}}[5m]))"#)}],
        })
    };
    format!("{:#}", json!({"title": "Checkout", "panels": (0..360).map(panel).collect::<Vec<_>>()}))
}

pub fn config_map(namespace: &str, number: usize, dashboard: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": namespace, "name": format!("dashboard-{number}"), "labels": {"dashboard": "1"}},
        "data": {"dashboard.json": dashboard},
    })
}

/// A ConfigMap that the apiserver serves as about 1 KB.
pub fn settings(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": namespace, "name": name},
        "data": {"config.yaml": "upstream: backend.shop.svc:8443\n".repeat(18)},
    })
}

/// A Deployment's Pod with a sidecar. The apiserver adds the defaults and `managedFields`.
pub fn pod(namespace: &str, number: usize) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": namespace,
            "name": format!("checkout-7d9c6b5f48-{number:05}"),
            "labels": {
                "app.kubernetes.io/name": "checkout",
                "app.kubernetes.io/version": "2.14.1",
                "pod-template-hash": "7d9c6b5f48",
            },
            "annotations": {"checksum/config": IMAGE_DIGEST, "prometheus.io/scrape": "true"},
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "checkout-7d9c6b5f48", "controller": true,
                "uid": "0b9f6c1e-3a52-4d7b-8e14-6f2a9c5d7e30",
            }],
        },
        "spec": {
            "nodeName": format!("node-{number}"),
            "containers": CONTAINERS.map(container),
            "securityContext": {"runAsNonRoot": true, "fsGroup": 2000},
            "volumes": [{"name": "config", "configMap": {"name": "checkout"}}, {"name": "logs", "emptyDir": {}}],
        },
    })
}

fn container(name: &str) -> Value {
    let variable = |index| json!({"name": format!("UPSTREAM_{index}"), "value": format!("backend-{index}.shop.svc:8443")});
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    json!({
        "name": name,
        "image": format!("registry.example.com/shop/{name}:2.14.1"),
        "args": ["--config=/etc/checkout/config.yaml", "--log-format=json"],
        "env": (0..8).map(variable).collect::<Vec<_>>(),
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}},
        "livenessProbe": probe,
        "readinessProbe": probe,
        "volumeMounts": [{"name": "config", "mountPath": "/etc/checkout"}, {"name": "logs", "mountPath": "/var/log"}],
    })
}

/// The patch by which a kubelet reports that a [`pod`] is running.
pub fn pod_status() -> Value {
    let time = "2025-01-01T00:00:00Z";
    let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": time});
    let container = |name| {
        json!({
            "name": name, "ready": true, "started": true, "restartCount": 0,
            "image": format!("registry.example.com/shop/{name}:2.14.1"),
            "imageID": format!("registry.example.com/shop/{name}@{IMAGE_DIGEST}"),
            "containerID": IMAGE_DIGEST.replace("sha256:", "containerd://"),
            "state": {"running": {"startedAt": time}},
        })
    };
    let conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"].map(condition);
    json!({"status": {
        "phase": "Running", "hostIP": "192.0.2.10", "podIP": "198.51.100.7", "startTime": time,
        "conditions": conditions,
        "containerStatuses": CONTAINERS.map(container),
    }})
}
