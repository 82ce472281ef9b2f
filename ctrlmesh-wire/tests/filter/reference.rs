//! The reference filter, which works on decoded JSON, CBOR and YAML. It returns `None` for a reply that no apiserver
//! sends, which has no right result.

use ciborium::Value as Tree;
use ctrlmesh_wire::filter::{FilterAction, ObjectRef};
use serde_json::{Map, Value};

use crate::reply::{JSON, callback};

const SELF_DESCRIBED: u64 = 55799;

/// Why some bytes cannot be decoded.
#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// The bytes end inside a document.
    CutOff,
    Malformed,
}

/// Every JSON or CBOR document in `bytes`.
pub fn documents(content_type: &str, mut bytes: &[u8]) -> Result<Vec<Value>, Unreadable> {
    let why = |is_cut_off| if is_cut_off { Unreadable::CutOff } else { Unreadable::Malformed };
    // JSON too becomes a CBOR tree first, as that keeps a repeated key.
    let trees: Result<Vec<Tree>, _> = if content_type == JSON {
        let trees = serde_json::Deserializer::from_slice(bytes).into_iter();
        trees.collect::<Result<_, _>>().map_err(|error| why(error.is_eof()))
    } else {
        let trees = std::iter::from_fn(|| (!bytes.is_empty()).then(|| ciborium::from_reader(&mut bytes)));
        trees.collect::<Result<_, _>>().map_err(|error| why(matches!(error, ciborium::de::Error::Io(_))))
    };
    trees?.into_iter().map(value).collect::<Option<_>>().ok_or(Unreadable::Malformed)
}

fn value(tree: Tree) -> Option<Value> {
    match tree {
        Tree::Tag(tag, tree) => value(*tree).filter(|it| tag == SELF_DESCRIBED && it.is_object()),
        Tree::Bytes(bytes) => String::from_utf8(bytes).ok().map(Value::from),
        Tree::Array(trees) => trees.into_iter().map(value).collect(),
        Tree::Map(members) => {
            let count = members.len();
            let member = |(key, tree)| Some((value(key)?.as_str()?.to_owned(), value(tree)?));
            let map: Map<_, _> = members.into_iter().map(member).collect::<Option<_>>()?;
            (map.len() == count).then_some(map.into())
        }
        Tree::Float(number) if !number.is_finite() => None,
        scalar => scalar.deserialized().ok(),
    }
}

/// Filters decoded values.
pub struct Reference {
    strip_objects: bool,
    /// The columns of a Table that was dropped.
    columns: Option<Value>,
    /// A new name is spelled in the filter's own way, so the bytes may differ.
    pub renamed: bool,
}

impl Reference {
    pub fn new(strip_objects: bool) -> Self {
        Self { strip_objects, columns: None, renamed: false }
    }

    pub fn list(&mut self, list: &mut Value) -> Option<()> {
        let list = list.as_object_mut()?;
        list.get_mut("metadata")?.as_object_mut()?.remove("remainingItemCount");
        let kind = list.get("kind")?.as_str()?;
        let key = match (list.get("items"), list.get("rows")) {
            (Some(_), None) => "items",
            (None, Some(_)) => "rows",
            (None, None) => {
                let is_bare = list.keys().all(|key| ["apiVersion", "kind", "metadata"].contains(&&**key));
                return (kind == "Status" || (kind.ends_with("List") && is_bare)).then_some(());
            }
            (Some(_), Some(_)) => return None,
        };
        if !list[key].is_null() {
            let decide = if key == "items" { Self::object } else { Self::row };
            list[key] = self.retain(std::mem::take(list[key].as_array_mut()?), decide)?.into();
        }
        Some(())
    }

    pub fn events(&mut self, events: Vec<Value>) -> Option<Vec<Value>> {
        self.retain(events, Self::event)
    }

    fn retain(
        &mut self,
        values: Vec<Value>,
        decide: fn(&mut Self, &mut Value) -> Option<bool>,
    ) -> Option<Vec<Value>> {
        let mut kept = Vec::new();
        for mut value in values {
            if decide(self, &mut value)? {
                kept.push(value);
            }
        }
        Some(kept)
    }

    fn object(&mut self, object: &mut Value) -> Option<bool> {
        let metadata = object.get_mut("metadata")?;
        let name = metadata.get("name")?.as_str().filter(|name| !name.is_empty())?;
        let namespace = metadata.get("namespace").map_or(Some(""), Value::as_str)?;
        let verdict = callback(ObjectRef { namespace, name, details: None });
        if let FilterAction::Rename(name) = &verdict {
            metadata["name"] = name.as_str().into();
            self.renamed = true;
        }
        Some(verdict != FilterAction::Drop)
    }

    fn row(&mut self, row: &mut Value) -> Option<bool> {
        let name = |row: &Value| row["object"]["metadata"]["name"].clone();
        let old = name(row);
        let kept = self.object(row.get_mut("object")?)?;
        let new = name(row);
        if let Some(cell) = row.get_mut("cells")?.as_array_mut()?.iter_mut().find(|cell| **cell == old) {
            *cell = new;
        }
        if self.strip_objects {
            row["object"] = Value::Null;
        }
        Some(kept)
    }

    fn bookmark_row(&mut self, row: &mut Value) -> Option<bool> {
        let annotations = row["object"]["metadata"].as_object()?.get("annotations");
        let end =
            annotations.map_or(Some(None), |it| Some(it.as_object()?.get("k8s.io/initial-events-end")))?;
        if self.strip_objects && end.is_none_or(Value::is_null) {
            row["object"] = Value::Null;
        }
        Some(true)
    }

    fn event(&mut self, event: &mut Value) -> Option<bool> {
        let is_for_all = matches!(event["type"].as_str()?, "BOOKMARK" | "ERROR");
        let object = event.get_mut("object")?;
        // A custom resource may be called Table too, but it has a name.
        let is_named = object["metadata"].as_object()?.contains_key("name");
        if is_named || object["kind"] != "Table" {
            return if is_for_all { object["rows"].is_null().then_some(true) } else { self.object(object) };
        }
        let [row] = object.get_mut("rows")?.as_array_mut()?.as_mut_slice() else { return None };
        let kept = if is_for_all { self.bookmark_row(row)? } else { self.row(row)? };
        let columns = object.get_mut("columnDefinitions")?;
        let has_none = columns.is_null() || columns.as_array()?.is_empty();
        match (kept, has_none) {
            (true, true) => *columns = self.columns.take().unwrap_or(columns.take()),
            (true, false) => self.columns = None,
            (false, true) => {}
            (false, false) => self.columns = Some(columns.take()),
        }
        Some(kept)
    }
}
