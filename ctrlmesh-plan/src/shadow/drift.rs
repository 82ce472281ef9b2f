//! Finds the CRDs and RBAC in a change that differ from the cluster's. Shadows run under the cluster's, so a plan
//! cannot show what those would do.

use ctrlmesh_wire::request::escape;
use serde_json::Value;

use super::{items, text};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Where the cluster has `object`, if it is a CRD, a role or a binding. One with no namespace is in `namespace`.
pub fn cluster_path(object: &Value, namespace: &str) -> Option<String> {
    let (group, _) = text(&object["apiVersion"]).split_once('/')?;
    let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
    let place = match (group, kind) {
        ("apiextensions.k8s.io", "CustomResourceDefinition")
        | (RBAC, "ClusterRole" | "ClusterRoleBinding") => String::new(),
        (RBAC, "Role" | "RoleBinding") => {
            format!("namespaces/{}/", escape(metadata["namespace"].as_str().unwrap_or(namespace)))
        }
        _ => return None,
    };
    Some(format!("/apis/{group}/v1/{place}{}s/{}", kind.to_lowercase(), escape(text(&metadata["name"]))))
}

/// Whether applying `object` would change what `stored` means. Labels, descriptions and defaults do not count.
pub fn differs_from_cluster(object: &Value, stored: &Value) -> bool {
    let fields: &[&str] = match text(&object["kind"]) {
        "CustomResourceDefinition" => &["spec"],
        // The rules of such a role are filled in by Kubernetes.
        "ClusterRole" if object["aggregationRule"].is_object() => &["aggregationRule"],
        "ClusterRole" | "Role" => &["rules"],
        _ => &["roleRef", "subjects"],
    };
    // The apiserver adds no defaults to a schema or a rule, so there a field that is missing has been removed.
    let exact = |it: &Value| {
        Value::from_iter(
            items(&it["spec"]["versions"]).map(|it| &it["schema"]).chain(items(&it["rules"])).cloned(),
        )
    };
    let is_aggregated = fields == ["aggregationRule"];
    !(fields.iter().all(|field| is_within(&object[field], &stored[field]))
        && (is_aggregated || is_within(&exact(stored), &exact(object))))
}

/// Whether each field that is set in `part` has the same value in `whole`.
fn is_within(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Object(fields) => fields
            .iter()
            .all(|(key, value)| (key == "description" && value.is_string()) || is_within(value, &whole[key])),
        Value::Array(list) => {
            list.len() == items(whole).count() && list.iter().zip(items(whole)).all(|(a, b)| is_within(a, b))
        }
        Value::Null => !whole.is_array() || items(whole).next().is_none(),
        Value::Number(number) => number.as_f64() == whole.as_f64(),
        // The apiserver leaves out an empty string and false.
        _ => part == whole || (whole.is_null() && (*part == "" || *part == false)),
    }
}
