//! Reads the `continue` token from one page of a list.

use super::document::{BodyError, ReadableBody, find_all};
use crate::encoding::Encoding;
use crate::scan::cbor::CborSyntax;
use crate::scan::json::JsonSyntax;
use crate::scan::{self, DocumentSyntax, ScanError, protobuf, utf8};

/// The field of a protobuf `ListMeta` for the token.
const CONTINUE: u64 = 3;

/// The `metadata.continue` of a list or Table that has no items. `None` if it is the last page.
pub fn continue_token(encoding: Encoding, empty_page: &[u8]) -> Result<Option<String>, BodyError> {
    let token = match ReadableBody::open(encoding, empty_page)? {
        ReadableBody::Json(text) => of_maps::<JsonSyntax>(&text)?,
        ReadableBody::Cbor => of_maps::<CborSyntax>(empty_page)?,
        ReadableBody::Protobuf => of_protobuf(protobuf::unwrap(empty_page)?)?,
        ReadableBody::Empty => None,
    };
    Ok(token.filter(|token| !token.is_empty()))
}

fn of_maps<S: DocumentSyntax>(doc: &[u8]) -> scan::Result<Option<String>> {
    let found = find_all::<S>(doc, 0, &["metadata", "continue"])?.pop();
    found.map(|at| S::string(doc, at).map(String::from)).transpose()
}

/// Lists differ in how they number their metadata, but with no items it is the only field.
fn of_protobuf(list: &[u8]) -> Result<Option<String>, ScanError> {
    let Some(metadata) = protobuf::fields(list).next().transpose()? else { return Ok(None) };
    protobuf::get(metadata.payload, &[CONTINUE])?.map(|token| utf8(token).map(String::from)).transpose()
}
