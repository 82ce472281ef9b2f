//! CBOR (RFC 8949) as Kubernetes writes it: keys in any order, and strings as text or as bytes.

mod head;
mod scanner;

use std::borrow::Cow;

use self::head::{BYTES, TEXT};
use super::{ByteEdit, DocumentSyntax, MapEntry, Result, ScanError, ValueScanner, span, tail, utf8};

pub use head::{ARRAY, BREAK, CborHead, MAP, NULL, SELF_DESCRIBED, TAG, encode_head, head};
pub use scanner::CborScanner;

/// The head of the value at `at`, and where its content starts.
fn open(doc: &[u8], mut at: usize, majors: &[u8], what: &'static str) -> Result<(CborHead, usize)> {
    while tail(doc, at).starts_with(SELF_DESCRIBED) {
        at += SELF_DESCRIBED.len();
    }
    let (head, length) = head(tail(doc, at))?;
    if majors.contains(&head.major) { Ok((head, at + length)) } else { Err(ScanError::Expected(what)) }
}

/// Counts off one entry of a container whose next byte is `next`. False at its end.
pub fn has_next(left: &mut Option<u64>, next: Option<&u8>) -> bool {
    match left {
        Some(0) => false,
        Some(left) => {
            *left -= 1;
            true
        }
        None => next != Some(&BREAK),
    }
}

/// A string's bytes, and where it ends. They are copied only if it comes in parts.
fn bytes(doc: &[u8], at: usize) -> Result<(Cow<'_, [u8]>, usize)> {
    let (head, mut at) = open(doc, at, &[BYTES, TEXT], "a string")?;
    if let Some(length) = head.argument {
        return span(doc, at, length).map(|bytes| (bytes.into(), at + bytes.len()));
    }
    let mut whole = Vec::new();
    while doc.get(at) != Some(&BREAK) {
        let (part, start) = open(doc, at, &[head.major], "a part of a string")?;
        let part = span(doc, start, part.argument.ok_or(ScanError::Expected("a part of a string"))?)?;
        whole.extend_from_slice(part);
        at = start + part.len();
    }
    Ok((whole.into(), at + 1))
}

/// The [`DocumentSyntax`] of CBOR.
pub struct CborSyntax;

impl DocumentSyntax for CborSyntax {
    fn members(doc: &[u8], at: usize) -> Result<impl Iterator<Item = Result<MapEntry<'_>>>> {
        let (CborHead { argument: mut left, .. }, first) = open(doc, at, &[MAP], "a CBOR map")?;
        let mut previous = None;
        let mut step = move || {
            let start = previous.map_or(Ok(first), |value| Self::end(doc, value))?;
            if !has_next(&mut left, doc.get(start)) {
                return Ok(None);
            }
            let (key, value) = bytes(doc, start)?;
            previous = Some(value);
            Ok(Some(MapEntry { key, start, value }))
        };
        Ok(std::iter::from_fn(move || step().transpose()))
    }

    fn elements(doc: &[u8], at: usize) -> Result<Vec<usize>> {
        let (CborHead { argument: mut left, .. }, mut at) = open(doc, at, &[ARRAY], "a CBOR array")?;
        let mut elements = Vec::new();
        while has_next(&mut left, doc.get(at)) {
            elements.push(at);
            at = Self::end(doc, at)?;
        }
        Ok(elements)
    }

    fn end(doc: &[u8], at: usize) -> Result<usize> {
        Ok(at + CborScanner::default().feed(tail(doc, at))?.ok_or(ScanError::Truncated)?)
    }

    fn string(doc: &[u8], at: usize) -> Result<Cow<'_, str>> {
        Ok(match bytes(doc, at)?.0 {
            Cow::Borrowed(text) => utf8(text)?.into(),
            Cow::Owned(text) => utf8(&text)?.to_owned().into(),
        })
    }

    fn is_null(doc: &[u8], at: usize) -> bool {
        doc.get(at) == Some(&NULL)
    }

    fn set_null(doc: &[u8], at: usize) -> Result<ByteEdit> {
        Ok(ByteEdit { range: at..Self::end(doc, at)?, bytes: vec![NULL] })
    }

    fn set_string(doc: &[u8], at: usize, text: &str) -> Result<ByteEdit> {
        let (old, _) = open(doc, at, &[BYTES, TEXT], "a string")?;
        let bytes = [&encode_head(old.major, text.len() as u64), text.as_bytes()].concat();
        Ok(ByteEdit { range: at..Self::end(doc, at)?, bytes })
    }

    fn remove(doc: &[u8], at: usize, key: &str) -> Result<Vec<ByteEdit>> {
        let Some(member) = Self::member(doc, at, key)? else { return Ok(Vec::new()) };
        let mut edits =
            vec![ByteEdit { range: member.start..Self::end(doc, member.value)?, bytes: Vec::new() }];
        if let (CborHead { argument: Some(count), .. }, first) = open(doc, at, &[MAP], "a CBOR map")? {
            edits.push(ByteEdit { range: at..first, bytes: encode_head(MAP, count.saturating_sub(1)) });
        }
        Ok(edits)
    }
}
