//! The documents that many tests start from.

use serde_json::{Value, json};

/// The `Accept` and `Content-Type` of Kubernetes' protobuf.
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// A ctrlmesh resource of `kind`. Its text is a policy file.
pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "ctrlmesh.kusionstack.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// An entry of `limits` that confines `resources` to the objects whose namespace key is one of `keys`.
///
/// It has one more, which no test uses: given only one, the apiserver would do the filter's work.
pub fn limit(resources: &[&str], keys: &[&str]) -> Value {
    let keys = [keys, &["unused"]].concat();
    json!({
        "relateResources": [{"apiGroups": ["*"], "resources": resources}],
        "selector": {"matchExpressions": [{"key": "ctrlmesh.kusionstack.io/namespace", "operator": "In", "values": keys}]},
    })
}

/// A ShardingConfig that selects every stand-in pod and confines all resources to `namespaces`.
pub fn shard(name: &str, namespaces: &[&str]) -> Value {
    let spec =
        json!({"selector": {"matchLabels": {"app": "operator"}}, "limits": [limit(&["*"], namespaces)]});
    resource("ShardingConfig", name, spec)
}

/// A policy file that holds `documents`.
pub fn file(documents: &[Value]) -> String {
    documents.iter().map(|document| format!("---\n{document}\n")).collect()
}

/// An empty ConfigMap.
pub fn config_map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}})
}

/// A length-delimited protobuf field.
pub fn protobuf_field(number: u8, payload: &[u8]) -> Vec<u8> {
    [protobuf_header(number, payload.len()), payload.to_vec()].concat()
}

/// What precedes the payload of a length-delimited protobuf field whose number is under 16.
pub fn protobuf_header(number: u8, mut length: usize) -> Vec<u8> {
    let mut header = vec![number << 3 | 2];
    while length >= 0x80 {
        header.push(length as u8 | 0x80);
        length >>= 7;
    }
    header.push(length as u8);
    header
}

/// What precedes a protobuf message of `length` bytes in Kubernetes' envelope.
pub fn protobuf_envelope(api_version: &str, kind: &str, length: usize) -> Vec<u8> {
    let type_meta = [protobuf_field(1, api_version.as_bytes()), protobuf_field(2, kind.as_bytes())].concat();
    [b"k8s\0".to_vec(), protobuf_field(1, &type_meta), protobuf_header(2, length)].concat()
}
