//! Checks a body and makes it ready to scan. Every reader in this module starts here.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use crate::encoding::{Encoding, json_as_yaml};
use crate::scan::{self, DocumentSyntax, ScanError};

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

impl From<ScanError> for BodyError {
    fn from(error: ScanError) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// A body of acceptable size, and the scanner that reads it. CBOR and protobuf are read from the body itself.
pub(super) enum ReadableBody<'a> {
    Empty,
    /// Valid JSON: the body itself, or what its YAML means.
    Json(Cow<'a, [u8]>),
    Cbor,
    Protobuf,
}

impl<'a> ReadableBody<'a> {
    pub(super) fn open(encoding: Encoding, body: &'a [u8]) -> Result<Self, BodyError> {
        let is_json = || serde_json::from_slice::<IgnoredAny>(body).is_ok();
        let json = match encoding {
            _ if body.len() > MAX_BYTES => return Err(BodyError::TooLarge),
            _ if body.is_empty() => return Ok(Self::Empty),
            Encoding::Cbor => return Ok(Self::Cbor),
            Encoding::Protobuf => return Ok(Self::Protobuf),
            Encoding::Json | Encoding::Yaml if is_json() => body.into(),
            Encoding::Json => return Err(ScanError::Expected("JSON").into()),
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
    let value = first.transpose().map_err(|_| ScanError::Expected("YAML"))?;
    // The result is forwarded with the YAML content type, so it must be valid YAML too.
    Ok(json_as_yaml(&value.unwrap_or_default().to_string()).into())
}

pub(super) fn is_json_patch(json: &[u8]) -> bool {
    json.trim_ascii_start().starts_with(b"[")
}

/// Where each value at `path` is, under repeated keys too. Nulls are left out.
pub(super) fn find_all<S: DocumentSyntax>(doc: &[u8], at: usize, path: &[&str]) -> scan::Result<Vec<usize>> {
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
