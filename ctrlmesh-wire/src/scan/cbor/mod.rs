//! CBOR (RFC 8949) as Kubernetes writes it: keys in any order, and strings as text or as bytes.

mod scan;

use std::borrow::Cow;

use super::{Edit, Member, Result, Scan, Syntax, WireError, big_endian, span, tail, utf8};

pub use scan::Scanner;

/// The tag that marks a document as CBOR. Kubernetes puts it before an embedded object too.
pub const SELF_DESCRIBED: &[u8] = b"\xd9\xd9\xf7";
/// The value null.
pub const NULL: u8 = 0xf6;
/// Ends a container or a string of indefinite length.
pub const BREAK: u8 = 0xff;

const BYTES: u8 = 2;
const TEXT: u8 = 3;
/// The major type of an array.
pub const ARRAY: u8 = 4;
/// The major type of a map.
pub const MAP: u8 = 5;
/// The major type of a tag.
pub const TAG: u8 = 6;
const SIMPLE: u8 = 7;

/// The head that every CBOR value starts with.
#[derive(Clone, Copy)]
pub struct Head {
    /// The value's major type, such as [`MAP`].
    pub major: u8,
    /// A length, a count or a number. `None` is an indefinite length, or a break.
    pub argument: Option<u64>,
}

/// The head that `bytes` start with, and its length.
pub fn head(bytes: &[u8]) -> Result<(Head, usize)> {
    let first = *bytes.first().ok_or(WireError::Truncated)?;
    let major = first >> 5;
    let (argument, width) = match first & 31 {
        small @ ..24 => (Some(u64::from(small)), 0),
        size @ 24..28 => (Some(big_endian(bytes, 1, 1 << (size - 24))?), 1 << (size - 24)),
        31 if matches!(major, BYTES..=MAP | SIMPLE) => (None, 0),
        _ => return Err(WireError::Expected("a CBOR value")),
    };
    Ok((Head { major, argument }, 1 + width))
}

/// The shortest head for `major` and `argument`.
pub fn encode_head(major: u8, argument: u64) -> Vec<u8> {
    let (size, width) = match argument {
        ..24 => (argument as u8, 0),
        24..0x100 => (24, 1),
        0x100..0x1_0000 => (25, 2),
        0x1_0000..0x1_0000_0000 => (26, 4),
        _ => (27, 8),
    };
    [&[major << 5 | size], &argument.to_be_bytes()[8 - width..]].concat()
}

/// The head of the value at `at`, and where its content starts.
fn open(doc: &[u8], mut at: usize, majors: &[u8], what: &'static str) -> Result<(Head, usize)> {
    while tail(doc, at).starts_with(SELF_DESCRIBED) {
        at += SELF_DESCRIBED.len();
    }
    let (head, length) = head(tail(doc, at))?;
    if majors.contains(&head.major) { Ok((head, at + length)) } else { Err(WireError::Expected(what)) }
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
        let part = span(doc, start, part.argument.ok_or(WireError::Expected("a part of a string"))?)?;
        whole.extend_from_slice(part);
        at = start + part.len();
    }
    Ok((whole.into(), at + 1))
}

/// The [`Syntax`] of CBOR.
pub struct Cbor;

impl Syntax for Cbor {
    fn members(doc: &[u8], at: usize) -> Result<impl Iterator<Item = Result<Member<'_>>>> {
        let (Head { argument: mut left, .. }, first) = open(doc, at, &[MAP], "a CBOR map")?;
        let mut previous = None;
        let mut step = move || {
            let start = previous.map_or(Ok(first), |value| Self::end(doc, value))?;
            if !has_next(&mut left, doc.get(start)) {
                return Ok(None);
            }
            let (key, value) = bytes(doc, start)?;
            previous = Some(value);
            Ok(Some(Member { key, start, value }))
        };
        Ok(std::iter::from_fn(move || step().transpose()))
    }

    fn elements(doc: &[u8], at: usize) -> Result<Vec<usize>> {
        let (Head { argument: mut left, .. }, mut at) = open(doc, at, &[ARRAY], "a CBOR array")?;
        let mut elements = Vec::new();
        while has_next(&mut left, doc.get(at)) {
            elements.push(at);
            at = Self::end(doc, at)?;
        }
        Ok(elements)
    }

    fn end(doc: &[u8], at: usize) -> Result<usize> {
        Ok(at + Scanner::default().feed(tail(doc, at))?.ok_or(WireError::Truncated)?)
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

    fn set_null(doc: &[u8], at: usize) -> Result<Edit> {
        Ok(Edit { range: at..Self::end(doc, at)?, bytes: vec![NULL] })
    }

    fn set_string(doc: &[u8], at: usize, text: &str) -> Result<Edit> {
        let (old, _) = open(doc, at, &[BYTES, TEXT], "a string")?;
        let bytes = [&encode_head(old.major, text.len() as u64), text.as_bytes()].concat();
        Ok(Edit { range: at..Self::end(doc, at)?, bytes })
    }

    fn remove(doc: &[u8], at: usize, key: &str) -> Result<Vec<Edit>> {
        let Some(member) = Self::member(doc, at, key)? else { return Ok(Vec::new()) };
        let mut edits = vec![Edit { range: member.start..Self::end(doc, member.value)?, bytes: Vec::new() }];
        if let (Head { argument: Some(count), .. }, first) = open(doc, at, &[MAP], "a CBOR map")? {
            edits.push(Edit { range: at..first, bytes: encode_head(MAP, count.saturating_sub(1)) });
        }
        Ok(edits)
    }
}
