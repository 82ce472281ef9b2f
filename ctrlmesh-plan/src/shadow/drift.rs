//! Finds the CRDs, RBAC and ConfigMaps in a change that differ from the cluster's. Shadows run under the cluster's, so a plan
//! cannot show what those would do.

use ctrlmesh_wire::request::escape;
use serde_json::Value;

use super::{items, text};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Where the cluster has `object`, if it is a CRD, a role, a binding or a ConfigMap. One with no namespace is in
/// `namespace`.
pub fn cluster_path(object: &Value, namespace: &str) -> Option<String> {
    let group = text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
    let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
    let namespace = escape(metadata["namespace"].as_str().unwrap_or(namespace));
    let place = match (group, kind) {
        ("apiextensions.k8s.io", "CustomResourceDefinition")
        | (RBAC, "ClusterRole" | "ClusterRoleBinding") => format!("/apis/{group}/v1"),
        (RBAC, "Role" | "RoleBinding") => format!("/apis/{group}/v1/namespaces/{namespace}"),
        ("", "ConfigMap") => format!("/api/v1/namespaces/{namespace}"),
        _ => return None,
    };
    Some(format!("{place}/{}s/{}", kind.to_lowercase(), escape(text(&metadata["name"]))))
}

/// Whether applying `object` would change what `stored` means. Labels, descriptions and defaults do not count.
pub fn differs_from_cluster(object: &Value, stored: &Value) -> bool {
    let fields: &[&str] = match text(&object["kind"]) {
        "ConfigMap" => {
            let content = |it: &Value| {
                ["data", "binaryData"].map(|field| it[field].as_object().cloned().unwrap_or_default())
            };
            return content(object) != content(stored);
        }
        "CustomResourceDefinition" => &["spec"],
        // The rules of such a role are filled in by Kubernetes.
        "ClusterRole" if object["aggregationRule"].is_object() => &["aggregationRule"],
        "ClusterRole" | "Role" => &["rules"],
        _ => &["roleRef", "subjects"],
    };
    // The apiserver adds no defaults to a schema or a rule, so there a field that is missing has been removed.
    let exact = |it: &Value| {
        Value::from_iter(
            items(&it["spec"]["versions"])
                .flat_map(|it| [&it["schema"], &it["subresources"]])
                .chain(items(&it["rules"]))
                .cloned(),
        )
    };
    let is_aggregated = fields == ["aggregationRule"];
    !(fields.iter().all(|field| is_within(&object[field], &stored[field]))
        && (is_aggregated || is_within(&exact(stored), &exact(object))))
}

/// Whether each field that is set in `part` has the same value in `whole`.
fn is_within(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(key, value)| match key.as_str() {
            "description" if value.is_string() => true,
            // In these, even an empty value has a meaning.
            "default" | "status" if value.is_null() != whole[key].is_null() => false,
            _ => is_within(value, &whole[key]),
        }),
        Value::Array(list) => {
            list.len() == items(whole).count() && list.iter().zip(items(whole)).all(|(a, b)| is_within(a, b))
        }
        Value::Null => !whole.is_array() || items(whole).next().is_none(),
        Value::Number(number) => number.as_f64() == whole.as_f64(),
        // The apiserver leaves out an empty string and false.
        _ => part == whole || (whole.is_null() && (*part == "" || *part == false)),
    }
}
