//! kopf's peering objects, in whose `status` each running operator keeps a record of itself.
//!
//! An operator pauses while it sees a peer of its own priority or a higher one. kopf never creates the object, and
//! its usual role does not allow that, so the object cannot be renamed. Instead each record says which shard wrote
//! it, in a field that kopf ignores, and a pod is shown no record of another shard. Records of operators outside the
//! shards stay visible, so a shard still gives way to `kopf freeze`, and to an unsharded predecessor.

use serde_json::Value;

use super::election::ElectionScope;

/// The field of a peer's record that names its shard.
const SHARD_FIELD: &str = "ctrlmeshShard";

/// kopf's two peering resources.
pub(super) const RESOURCES: [&str; 2] = ["kopfpeerings", "clusterkopfpeerings"];

/// Whether `plural` is one of kopf's two peering resources.
pub fn is_peering(plural: &str) -> bool {
    RESOURCES.contains(&plural)
}

/// A merge patch with `shard` added to each record that it writes. `None` if it writes none.
pub fn mark_records(patch: &[u8], shard: &str) -> Option<Vec<u8>> {
    let mut patch: Value = serde_json::from_slice(patch).ok()?;
    let records = patch.get_mut("status")?.as_object_mut()?.values_mut().filter_map(Value::as_object_mut);
    let mut is_changed = false;
    for record in records {
        record.insert(SHARD_FIELD.to_owned(), shard.into());
        is_changed = true;
    }
    is_changed.then(|| patch.to_string().into())
}

/// Rewrites JSON objects, lists or watch events, one to a line, without the peers that `election` must not see.
/// `is_lock` says which peering objects are the operator's own, by their names.
pub fn hide_peers(
    documents: &[u8],
    election: &ElectionScope,
    is_lock: impl Fn(&str) -> bool,
) -> serde_json::Result<Vec<u8>> {
    let hide = |object: &mut Value| {
        if object["metadata"]["name"].as_str().is_some_and(&is_lock)
            && let Some(Value::Object(records)) = object.get_mut("status")
        {
            records.retain(|_, record| is_visible(record, election));
        }
    };
    let mut out = Vec::with_capacity(documents.len());
    for document in serde_json::Deserializer::from_slice(documents).into_iter::<Value>() {
        let mut document = document?;
        if let Some(Value::Array(items)) = document.get_mut("items") {
            items.iter_mut().for_each(hide);
        } else if let Some(object) = document.get_mut("object") {
            hide(object);
        } else {
            hide(&mut document);
        }
        serde_json::to_writer(&mut out, &document)?;
        out.push(b'\n');
    }
    Ok(out)
}

fn is_visible(record: &Value, election: &ElectionScope) -> bool {
    match election {
        ElectionScope::Unsharded => true,
        ElectionScope::Shard(shard) => record[SHARD_FIELD].as_str().is_none_or(|writer| writer == shard),
        // A shadow's own record is a dry run, so no other operator pauses for it, and it pauses for none.
        ElectionScope::Shadow(_) => false,
    }
}
