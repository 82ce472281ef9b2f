//! Reads and changes `metadata.name`, in an object or in any kind of patch, and the Lease that a LeaseCandidate names.

use std::borrow::Cow;

use super::document::{BodyError, ReadableBody, find_all, is_json_patch};
use crate::encoding::Encoding;
use crate::scan::cbor::CborSyntax;
use crate::scan::json::{JsonSyntax, skip_space};
use crate::scan::{self, DocumentSyntax, protobuf, utf8, write_edited};

const NAME: &[&str] = &["metadata", "name"];

/// An object's `metadata.name`, if it has one. Of several, the last counts, as in the apiserver.
pub fn name(encoding: Encoding, body: &[u8]) -> Result<Option<String>, BodyError> {
    let name = match ReadableBody::open(encoding, body)? {
        ReadableBody::Json(text) if !is_json_patch(&text) => last_string::<JsonSyntax>(&text, NAME)?,
        ReadableBody::Cbor => last_string::<CborSyntax>(body, NAME)?,
        ReadableBody::Protobuf => {
            protobuf::get(protobuf::unwrap(body)?, &protobuf::NAME)?.map(utf8).transpose()?.map(String::from)
        }
        ReadableBody::Json(_) | ReadableBody::Empty => None,
    };
    Ok(name.filter(|name| !name.is_empty()))
}

/// `body` with its `metadata.name` changed to `to`, or `None` if that is not `from`.
///
/// The body is an object or any kind of patch. In a JSON patch, each operation whose value gives
/// that name is changed. YAML comes back as JSON, which is YAML too.
pub fn rename(encoding: Encoding, body: &[u8], from: &str, to: &str) -> Result<Option<Vec<u8>>, BodyError> {
    Ok(match ReadableBody::open(encoding, body)? {
        ReadableBody::Json(text) if is_json_patch(&text) => {
            replace::<JsonSyntax>(&text, &patched_names(&text)?, from, to)?
        }
        ReadableBody::Json(text) => replace_last::<JsonSyntax>(&text, NAME, from, to)?,
        ReadableBody::Cbor => replace_last::<CborSyntax>(body, NAME, from, to)?,
        ReadableBody::Protobuf if name(encoding, body)?.as_deref() == Some(from) => {
            Some(protobuf::rewrap(body, &|object| protobuf::renamed(object, to))?)
        }
        ReadableBody::Protobuf | ReadableBody::Empty => None,
    })
}

const LEASE_NAME: &[&str] = &["spec", "leaseName"];
/// The same in protobuf.
const LEASE_NAME_FIELDS: [u64; 2] = [2, 1];

/// The `spec.leaseName` of a LeaseCandidate, or of a merge patch of one.
pub fn candidates_lease(encoding: Encoding, body: &[u8]) -> Result<Option<String>, BodyError> {
    Ok(match ReadableBody::open(encoding, body)? {
        ReadableBody::Json(text) if !is_json_patch(&text) => last_string::<JsonSyntax>(&text, LEASE_NAME)?,
        ReadableBody::Cbor => last_string::<CborSyntax>(body, LEASE_NAME)?,
        ReadableBody::Protobuf => {
            protobuf::get(protobuf::unwrap(body)?, &LEASE_NAME_FIELDS)?.map(utf8).transpose()?.map(Into::into)
        }
        ReadableBody::Json(_) | ReadableBody::Empty => None,
    })
}

/// A body whose [`candidates_lease`] is `from`, with that changed to `to`. `None` if nothing changes.
pub fn rename_candidates_lease(
    encoding: Encoding,
    body: &[u8],
    from: &str,
    to: &str,
) -> Result<Option<Vec<u8>>, BodyError> {
    Ok(match ReadableBody::open(encoding, body)? {
        ReadableBody::Json(text) => replace_last::<JsonSyntax>(&text, LEASE_NAME, from, to)?,
        ReadableBody::Cbor => replace_last::<CborSyntax>(body, LEASE_NAME, from, to)?,
        ReadableBody::Protobuf => {
            // A message that occurs twice is merged, and of a string the last counts.
            let addition = LEASE_NAME_FIELDS.iter().rfold(to.as_bytes().to_vec(), |content, number| {
                let mut field = Vec::new();
                protobuf::write_field(*number, &content, &mut field);
                field
            });
            Some(protobuf::rewrap(body, &|object| Ok([object, &addition].concat()))?)
        }
        ReadableBody::Empty => None,
    })
}

fn last_string<S: DocumentSyntax>(doc: &[u8], path: &[&str]) -> scan::Result<Option<String>> {
    find_all::<S>(doc, 0, path)?.pop().map(|at| S::string(doc, at).map(Cow::into_owned)).transpose()
}

fn replace_last<S: DocumentSyntax>(
    doc: &[u8],
    path: &[&str],
    from: &str,
    to: &str,
) -> scan::Result<Option<Vec<u8>>> {
    replace::<S>(doc, find_all::<S>(doc, 0, path)?.pop().as_slice(), from, to)
}

/// Where the operations of a JSON patch give a value for `metadata.name`.
fn patched_names(patch: &[u8]) -> scan::Result<Vec<usize>> {
    let mut names = Vec::new();
    for operation in JsonSyntax::elements(patch, skip_space(patch, 0))? {
        let Some(path) = find_all::<JsonSyntax>(patch, operation, &["path"])?.pop() else { continue };
        let name: &[&str] = match &*JsonSyntax::string(patch, path)? {
            "" => &["value", "metadata", "name"],
            "/metadata" => &["value", "name"],
            "/metadata/name" => &["value"],
            _ => continue,
        };
        names.extend(find_all::<JsonSyntax>(patch, operation, name)?);
    }
    Ok(names)
}

/// `doc` with `to` at each of `places` that says `from`, or `None` if none does.
fn replace<S: DocumentSyntax>(
    doc: &[u8],
    places: &[usize],
    from: &str,
    to: &str,
) -> scan::Result<Option<Vec<u8>>> {
    let matching = places.iter().filter(|&&at| S::string(doc, at).is_ok_and(|name| name == from));
    let edits = matching.map(|&at| S::set_string(doc, at, to)).collect::<scan::Result<Vec<_>>>()?;
    Ok((!edits.is_empty()).then(|| {
        let mut out = Vec::with_capacity(doc.len() + to.len());
        write_edited(doc, edits, &mut out);
        out
    }))
}
