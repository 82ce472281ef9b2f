//! Arbitrary objects, lists, events and chunk sizes.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

/// Pieces of text that look like structure in one encoding or another.
const STRUCTURE_LOOKALIKES: &[&str] = &[
    "\"",
    "\\",
    "\\\\\\",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    " ",
    "\n",
    "\n- ",
    "'",
    "#",
    "é",
    "\u{1f980}",
    "\0",
    "null",
    "a-run-of-plain-text-that-crosses-a-block",
    r#""metadata":{"name":"x","namespace":"mine"}"#,
];
const KEYS: &[&str] =
    &["a", "data", "items", "metadata", "name", "namespace", "object", "rows", "spec", "type"];

pub fn text() -> impl Strategy<Value = String> {
    vec(select(STRUCTURE_LOOKALIKES), 0..6).prop_map(|pieces| pieces.concat())
}

pub fn name() -> impl Strategy<Value = String> {
    let usual =
        select(&["a", "123", "system:node", "theirs", "lock---shard", "short"][..]).prop_map(String::from);
    prop_oneof![5 => usual, 1 => text().prop_map(|text| format!("odd{text}"))]
}

pub fn namespace() -> impl Strategy<Value = &'static str> {
    select(&["mine", "theirs", "theirs", "7", ""][..])
}

pub fn sizes() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..4usize, 1..200usize, 1..5000usize], 1..5)
}

pub fn event_type() -> impl Strategy<Value = &'static str> {
    select(&["ADDED", "ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"][..])
}

fn map(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    let key = prop_oneof![3 => select(KEYS).prop_map(String::from), 1 => text()];
    btree_map(key, values, 0..4).prop_map(Value::from_iter)
}

pub fn value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        text().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        select(vec![json!(null), json!(true), json!(-1.5), json!("mine"), json!("theirs")]),
    ];
    scalar.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![vec(inner.clone(), 0..3).prop_map(Value::from), map(inner)]
    })
}

/// An object whose other fields may use any of the names that matter elsewhere.
fn object() -> impl Strategy<Value = Value> {
    (map(value()), name(), namespace(), value()).prop_map(|(mut object, name, namespace, managed)| {
        object["metadata"] = json!({"name": name, "managedFields": managed});
        if !namespace.is_empty() {
            object["metadata"]["namespace"] = namespace.into();
        }
        object
    })
}

fn row(object: Value) -> Value {
    json!({"cells": [object["metadata"].get("name").unwrap_or(&json!("")), 3, "5s"], "object": object})
}

fn table(rows: Vec<Value>, has_columns: bool) -> Value {
    let columns = has_columns.then(|| json!([{"name": "Name", "type": "string"}, {"name": "Age"}]));
    json!({"kind": "Table", "apiVersion": "meta.k8s.io/v1", "metadata": {"resourceVersion": "9"},
           "columnDefinitions": columns, "rows": rows})
}

fn status() -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "code": 410})
}

/// A list, a Table or a Status.
pub fn list() -> impl Strategy<Value = Value> {
    (vec(object(), 0..5), 0..12, any::<bool>()).prop_map(|(objects, form, is_page)| {
        let mut list = match form {
            0 => return status(),
            1 => json!({"kind": "PartialObjectMetadataList", "items": null}),
            2 => json!({"kind": "WidgetList"}),
            3..7 => table(objects.into_iter().map(row).collect(), true),
            _ => json!({"kind": "WidgetList", "apiVersion": "example.com/v1", "items": objects}),
        };
        list["metadata"] = json!({"resourceVersion": "9"});
        if is_page {
            list["metadata"]["continue"] = "eyJ2Ijo".into();
            list["metadata"]["remainingItemCount"] = 300.into();
        }
        list
    })
}

/// The events of a watch of objects, or of Tables.
pub fn events() -> impl Strategy<Value = Vec<Value>> {
    (vec((event_type(), object(), any::<bool>()), 0..5), any::<bool>()).prop_map(|(events, as_table)| {
        let mut is_first = true;
        let event = |(event_type, object, ends_list)| {
            let annotations = json!({"k8s.io/initial-events-end": "true"});
            let mut object = match event_type {
                "ERROR" => return json!({"type": event_type, "object": status()}),
                "BOOKMARK" if ends_list => json!({"metadata": {"annotations": annotations}}),
                "BOOKMARK" => json!({"metadata": {"resourceVersion": "9"}}),
                _ => object,
            };
            if as_table {
                object = table(vec![row(object)], std::mem::take(&mut is_first));
            }
            json!({"type": event_type, "object": object})
        };
        events.into_iter().map(event).collect()
    })
}
