//! Reads the keys of an object's annotations and data, and the kinds of its owners.

use super::document::{BodyError, ReadableBody, find_all, is_json_patch};
use crate::encoding::Encoding;
use crate::scan::cbor::CborSyntax;
use crate::scan::json::JsonSyntax;
use crate::scan::{self, DocumentSyntax, protobuf};

/// The protobuf fields that are read: of any object, of its metadata, and of a ConfigMap.
const METADATA: u64 = 1;
const ANNOTATIONS: u64 = 12;
const OWNER_REFERENCES: u64 = 13;
const DATA: u64 = 2;

/// The keys and owner kinds of a ConfigMap or Endpoints, without any value.
#[derive(Debug, Default)]
pub struct ObjectKeys {
    /// The keys of `metadata.annotations`.
    pub annotations: Vec<String>,
    /// The `kind` of each of `metadata.ownerReferences`.
    pub owner_kinds: Vec<String>,
    /// The keys of `data`.
    pub data: Vec<String>,
}

/// Reads the keys of an object or a merge patch. A JSON patch gives none.
pub fn keys(encoding: Encoding, body: &[u8]) -> Result<ObjectKeys, BodyError> {
    Ok(match ReadableBody::open(encoding, body)? {
        ReadableBody::Json(text) if !is_json_patch(&text) => of_maps::<JsonSyntax>(&text)?,
        ReadableBody::Cbor => of_maps::<CborSyntax>(body)?,
        ReadableBody::Protobuf => of_protobuf(protobuf::unwrap(body)?)?,
        ReadableBody::Json(_) | ReadableBody::Empty => ObjectKeys::default(),
    })
}

fn of_maps<S: DocumentSyntax>(doc: &[u8]) -> scan::Result<ObjectKeys> {
    let keys_at = |path: &[&str]| match find_all::<S>(doc, 0, path)?.pop() {
        Some(map) => S::members(doc, map)?.map(|member| member.map(|it| text(&it.key))).collect(),
        None => scan::Result::Ok(Vec::new()),
    };
    let mut owner_kinds = Vec::new();
    for owners in find_all::<S>(doc, 0, &["metadata", "ownerReferences"])? {
        for owner in S::elements(doc, owners)? {
            if let Some(kind) = S::find(doc, owner, &["kind"])? {
                owner_kinds.push(S::string(doc, kind)?.into_owned());
            }
        }
    }
    Ok(ObjectKeys {
        annotations: keys_at(&["metadata", "annotations"])?,
        owner_kinds,
        data: keys_at(&["data"])?,
    })
}

fn of_protobuf(object: &[u8]) -> scan::Result<ObjectKeys> {
    let metadata = protobuf::get(object, &[METADATA])?.unwrap_or_default();
    Ok(ObjectKeys {
        annotations: first_fields(metadata, ANNOTATIONS)?,
        owner_kinds: first_fields(metadata, OWNER_REFERENCES)?,
        data: first_fields(object, DATA)?,
    })
}

/// Field 1 of each entry of the repeated field `number`. That is a map entry's key, and an owner's kind.
fn first_fields(message: &[u8], number: u64) -> scan::Result<Vec<String>> {
    let mut found = Vec::new();
    for field in protobuf::fields(message) {
        let field = field?;
        if field.header.number == number {
            found.extend(protobuf::get(field.payload, &[1])?.map(text));
        }
    }
    Ok(found)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
