//! Gives shadows their own copies of the ConfigMaps and Secrets that a change brings, so that the real ones stay.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::text;

/// For each kind, the fields of a pod's spec that refer to one, and the field of those that has its name.
const REFERENCES: [(&str, &str, &str); 7] = [
    ("ConfigMap", "configMap", "name"),
    ("ConfigMap", "configMapRef", "name"),
    ("ConfigMap", "configMapKeyRef", "name"),
    ("Secret", "secret", "secretName"),
    ("Secret", "secret", "name"),
    ("Secret", "secretRef", "name"),
    ("Secret", "secretKeyRef", "name"),
];

/// The kind and name of each ConfigMap and Secret that the pods of `workload` mount or take variables from.
pub fn config_names(workload: &Value) -> BTreeSet<(&'static str, String)> {
    let mut names = BTreeSet::new();
    visit_references(&mut workload["spec"]["template"]["spec"].clone(), &mut |kind, name| {
        names.insert((kind, text(name).to_owned()));
    });
    names
}

/// `object` with nothing but its kind, name and content.
pub fn config_copy(object: &Value) -> Value {
    let kept = ["apiVersion", "kind", "data", "stringData", "binaryData"];
    let mut copy: Map<_, _> =
        kept.into_iter().filter_map(|key| Some((key.to_owned(), object.get(key)?.clone()))).collect();
    copy.insert("metadata".to_owned(), serde_json::json!({"name": object["metadata"]["name"]}));
    copy.into()
}

/// Makes `spec` refer to `copy_name` wherever it refers to `original`.
pub(super) fn refer_to_copy(spec: &mut Value, original: &Value, copy_name: &str) {
    visit_references(spec, &mut |kind, name| {
        if original["kind"] == kind && *name == original["metadata"]["name"] {
            *name = copy_name.into();
        }
    });
}

fn visit_references(value: &mut Value, visit: &mut impl FnMut(&'static str, &mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit_references(item, visit)),
        Value::Object(fields) => {
            for (key, child) in fields {
                for (kind, _, name) in REFERENCES.into_iter().filter(|(_, field, _)| field == key) {
                    child.get_mut(name).into_iter().for_each(|name| visit(kind, name));
                }
                visit_references(child, visit);
            }
        }
        _ => {}
    }
}

/// Whether `new` only announces other ConfigMaps or Secrets, as a chart does with a checksum in an annotation. Both
/// are workloads. Shadows of the two would read the same, already changed, objects.
pub fn differs_only_in_config(old: &Value, new: &Value) -> bool {
    let annotations = |workload: &Value| {
        let mut all =
            workload["spec"]["template"]["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        all.remove("kubectl.kubernetes.io/restartedAt");
        all
    };
    old["spec"]["template"]["spec"] == new["spec"]["template"]["spec"]
        && annotations(old) != annotations(new)
        && !config_names(new).is_empty()
}
