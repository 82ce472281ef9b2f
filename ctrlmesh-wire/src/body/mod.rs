//! Reads and edits single fields of a whole request or reply body, in any encoding, and leaves the other bytes as they
//! are.
//!
//! For a list or a watch that is still arriving, see [`crate::filter`].

pub mod dry_run;
mod keys;
pub mod metadata;
mod page;

use std::borrow::Cow;

use serde::de::IgnoredAny;

use crate::encoding::Encoding;
use crate::scan::cbor::Cbor;
use crate::scan::json::{Json, skip_space};
use crate::scan::{self, Syntax, WireError, protobuf, utf8, write_edited};

pub use keys::{Keys, keys};
pub use page::continue_token;

/// The largest body that is read, which is the apiserver's own limit.
pub const MAX_BYTES: usize = 3 << 20;

/// Why a body cannot be read. The text never quotes it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BodyError {
    /// The body is over [`MAX_BYTES`].
    #[error("the body is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    /// The body is not what its `Content-Type` says, for this reason.
    #[error("the body is malformed: {0}")]
    Malformed(String),
}

impl From<WireError> for BodyError {
    fn from(error: WireError) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// An object's `metadata.name`, if it has one. Of several, the last counts, as in the apiserver.
pub fn name(encoding: Encoding, body: &[u8]) -> Result<Option<String>, BodyError> {
    let name = match Document::open(encoding, body)? {
        Document::Json(text) if !is_json_patch(&text) => last_name::<Json>(&text)?,
        Document::Cbor => last_name::<Cbor>(body)?,
        Document::Protobuf => {
            protobuf::get(protobuf::unwrap(body)?, &protobuf::NAME)?.map(utf8).transpose()?.map(String::from)
        }
        Document::Json(_) | Document::Empty => None,
    };
    Ok(name.filter(|name| !name.is_empty()))
}

/// `body` with its `metadata.name` changed to `to`, or `None` if that is not `from`.
///
/// The body is an object or any kind of patch. In a JSON patch, each operation whose value gives
/// that name is changed. YAML comes back as JSON, which is YAML too.
pub fn rename(encoding: Encoding, body: &[u8], from: &str, to: &str) -> Result<Option<Vec<u8>>, BodyError> {
    Ok(match Document::open(encoding, body)? {
        Document::Json(text) if is_json_patch(&text) => {
            replace::<Json>(&text, &patched_names(&text)?, from, to)?
        }
        Document::Json(text) => rename_object::<Json>(&text, from, to)?,
        Document::Cbor => rename_object::<Cbor>(body, from, to)?,
        Document::Protobuf if name(encoding, body)?.as_deref() == Some(from) => {
            Some(protobuf::rewrap(body, &|object| protobuf::renamed(object, to))?)
        }
        Document::Protobuf | Document::Empty => None,
    })
}

/// A body of acceptable size, and the scanner that reads it. CBOR and protobuf are read from the body itself.
enum Document<'a> {
    Empty,
    /// Valid JSON: the body itself, or what its YAML means.
    Json(Cow<'a, [u8]>),
    Cbor,
    Protobuf,
}

impl<'a> Document<'a> {
    fn open(encoding: Encoding, body: &'a [u8]) -> Result<Self, BodyError> {
        let is_json = || serde_json::from_slice::<IgnoredAny>(body).is_ok();
        let json = match encoding {
            _ if body.len() > MAX_BYTES => return Err(BodyError::TooLarge),
            _ if body.is_empty() => return Ok(Self::Empty),
            Encoding::Cbor => return Ok(Self::Cbor),
            Encoding::Protobuf => return Ok(Self::Protobuf),
            Encoding::Json | Encoding::Yaml if is_json() => body.into(),
            Encoding::Json => return Err(WireError::Expected("JSON").into()),
            Encoding::Yaml => Cow::Owned(yaml_to_json(body)?),
        };
        Ok(if json.trim_ascii() == b"null" { Self::Empty } else { Self::Json(json) })
    }
}

/// Converts the first document, as the apiserver does: YAML 1.1, in which a repeated key wins.
fn yaml_to_json(body: &[u8]) -> scan::Result<Vec<u8>> {
    scan::yaml::check_breaks(body)?;
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
    };
    let mut reader = body;
    let first = serde_saphyr::read_with_options::<_, serde_json::Value>(&mut reader, options).next();
    // The parser's own message may quote the body.
    let value = first.transpose().map_err(|_| WireError::Expected("YAML"))?;
    // The result is forwarded with the YAML content type, so it must be valid YAML too.
    Ok(scan::yaml::of_json(&value.unwrap_or_default().to_string()).into())
}

fn is_json_patch(json: &[u8]) -> bool {
    json.trim_ascii_start().starts_with(b"[")
}

/// Where each value at `path` is, under repeated keys too. Nulls are left out.
fn find_all<S: Syntax>(doc: &[u8], at: usize, path: &[&str]) -> scan::Result<Vec<usize>> {
    let Some((key, deeper)) = path.split_first() else { return Ok(vec![at]) };
    let mut found = Vec::new();
    for member in S::members(doc, at)? {
        let member = member?;
        if *member.key == *key.as_bytes() && !S::is_null(doc, member.value) {
            found.extend(find_all::<S>(doc, member.value, deeper)?);
        }
    }
    Ok(found)
}

const NAME: &[&str] = &["metadata", "name"];

fn last_name<S: Syntax>(doc: &[u8]) -> scan::Result<Option<String>> {
    find_all::<S>(doc, 0, NAME)?.pop().map(|at| S::string(doc, at).map(Cow::into_owned)).transpose()
}

fn rename_object<S: Syntax>(doc: &[u8], from: &str, to: &str) -> scan::Result<Option<Vec<u8>>> {
    replace::<S>(doc, find_all::<S>(doc, 0, NAME)?.pop().as_slice(), from, to)
}

/// Where the operations of a JSON patch give a value for `metadata.name`.
fn patched_names(patch: &[u8]) -> scan::Result<Vec<usize>> {
    let mut names = Vec::new();
    for operation in Json::elements(patch, skip_space(patch, 0))? {
        let Some(path) = find_all::<Json>(patch, operation, &["path"])?.pop() else { continue };
        let name: &[&str] = match &*Json::string(patch, path)? {
            "" => &["value", "metadata", "name"],
            "/metadata" => &["value", "name"],
            "/metadata/name" => &["value"],
            _ => continue,
        };
        names.extend(find_all::<Json>(patch, operation, name)?);
    }
    Ok(names)
}

/// `doc` with `to` at each of `places` that says `from`, or `None` if none does.
fn replace<S: Syntax>(doc: &[u8], places: &[usize], from: &str, to: &str) -> scan::Result<Option<Vec<u8>>> {
    let matching = places.iter().filter(|&&at| S::string(doc, at).is_ok_and(|name| name == from));
    let edits = matching.map(|&at| S::set_string(doc, at, to)).collect::<scan::Result<Vec<_>>>()?;
    Ok((!edits.is_empty()).then(|| {
        let mut out = Vec::with_capacity(doc.len() + to.len());
        write_edited(doc, edits, &mut out);
        out
    }))
}

#[cfg(test)]
mod tests;
