//! Adds to a JSON document, and keeps the JSON patch that does the same.

use serde_json::{Value, json};

/// A JSON document that is being added to, and the JSON patch operations so far.
pub struct PatchBuilder {
    pub document: Value,
    pub operations: Vec<Value>,
}

/// The list at `pointer`; empty if there is none.
pub fn items<'a>(document: &'a Value, pointer: &str) -> &'a [Value] {
    document.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

impl PatchBuilder {
    pub fn new(document: Value) -> Self {
        Self { document, operations: Vec::new() }
    }

    /// Sets a member of the object at `parent`.
    pub fn set(&mut self, parent: &str, key: &str, value: Value) {
        if let Some(Value::Object(object)) = self.document.pointer_mut(parent) {
            object.insert(key.to_owned(), value.clone());
            self.operations.push(json!({"op": "add", "path": child(parent, key), "value": value}));
        }
    }

    /// Sets the member at `path`, and the objects that lead to it, unless they are there.
    pub fn set_default(&mut self, path: &[&str], value: Value) {
        let mut parent = String::new();
        for (depth, key) in path.iter().enumerate() {
            let pointer = child(&parent, key);
            if self.document.pointer(&pointer).is_none_or(Value::is_null) {
                let nested = path[depth + 1..].iter().rev().fold(value, |inner, key| json!({*key: inner}));
                return self.set(&parent, key, nested);
            }
            parent = pointer;
        }
    }

    /// Inserts into the list at `list`, which is made if need be.
    pub fn insert(&mut self, list: &str, index: usize, value: Value) {
        if let Some(Value::Array(entries)) = self.document.pointer_mut(list) {
            let index = index.min(entries.len());
            entries.insert(index, value.clone());
            self.operations.push(json!({"op": "add", "path": format!("{list}/{index}"), "value": value}));
        } else if let Some((parent, key)) = list.rsplit_once('/') {
            self.set(parent, key, json!([value]));
        }
    }

    /// Appends to the list at `list`, which is made if need be.
    pub fn push(&mut self, list: &str, value: Value) {
        self.insert(list, usize::MAX, value);
    }
}

fn child(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}
