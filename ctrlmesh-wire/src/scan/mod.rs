//! Readers for the apiserver's encodings that find a value's bytes without building a tree.
//!
//! The stream filter and the body editor share them. A position is an offset into the document,
//! a change is a [`ByteEdit`] of a range, and no reader recurses on its input.

pub mod cbor;
pub mod json;
pub mod protobuf;
pub mod yaml;

use std::borrow::Cow;
use std::ops::Range;

/// Why some bytes could not be read. It never quotes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScanError {
    /// The bytes end inside a value.
    #[error("a value is cut short")]
    Truncated,
    /// The bytes have something else where this should be.
    #[error("expected {0}")]
    Expected(&'static str),
    /// A value is nested past the scanner's limit.
    #[error("it is nested too deeply")]
    TooDeep,
}

pub type Result<T> = std::result::Result<T, ScanError>;

/// One entry of a map.
pub struct MapEntry<'a> {
    pub key: Cow<'a, [u8]>,
    /// Where the key starts.
    pub start: usize,
    /// Where the value starts.
    pub value: usize,
}

/// An encoding that is made of maps, arrays and strings, which is every one but protobuf.
///
/// Each function reads the value that starts at `at`, and looks no further than it must. So it
/// works on the first part of a document too, or says [`ScanError::Truncated`].
pub trait DocumentSyntax {
    /// A map's entries. A value is skipped only when the entry after it is asked for.
    fn members(doc: &[u8], at: usize) -> Result<impl Iterator<Item = Result<MapEntry<'_>>>>;

    /// Where each element of an array starts.
    fn elements(doc: &[u8], at: usize) -> Result<Vec<usize>>;

    /// Where a value ends.
    fn end(doc: &[u8], at: usize) -> Result<usize>;

    /// A string's text.
    fn string(doc: &[u8], at: usize) -> Result<Cow<'_, str>>;

    /// Whether a value is null.
    fn is_null(doc: &[u8], at: usize) -> bool;

    /// Replaces a value with null.
    fn set_null(doc: &[u8], at: usize) -> Result<ByteEdit>;

    /// Replaces a string with another.
    fn set_string(doc: &[u8], at: usize, text: &str) -> Result<ByteEdit>;

    /// Takes `key` out of a map, if it is there.
    fn remove(doc: &[u8], at: usize, key: &str) -> Result<Vec<ByteEdit>>;

    /// The first value at `path`, through nested maps. A null counts as absent.
    fn find(doc: &[u8], mut at: usize, path: &[&str]) -> Result<Option<usize>> {
        for key in path {
            match Self::member(doc, at, key)? {
                Some(member) if !Self::is_null(doc, member.value) => at = member.value,
                _ => return Ok(None),
            }
        }
        Ok(Some(at))
    }

    /// A map's first entry for `key`.
    fn member<'a>(doc: &'a [u8], at: usize, key: &str) -> Result<Option<MapEntry<'a>>> {
        Self::members(doc, at)?
            .find(|it| it.as_ref().map_or(true, |it| *it.key == *key.as_bytes()))
            .transpose()
    }
}

/// New bytes for one range of a document.
pub struct ByteEdit {
    pub range: Range<usize>,
    pub bytes: Vec<u8>,
}

/// Appends `doc` to `out` with `edits` made. They must not overlap.
pub fn write_edited(doc: &[u8], mut edits: Vec<ByteEdit>, out: &mut Vec<u8>) {
    edits.sort_unstable_by_key(|edit| edit.range.start);
    let mut copied = 0;
    for edit in edits {
        out.extend_from_slice(doc.get(copied..edit.range.start).unwrap_or_default());
        out.extend_from_slice(&edit.bytes);
        copied = edit.range.end;
    }
    out.extend_from_slice(tail(doc, copied));
}

/// Finds where a value ends, from pieces of any size. It is ready for the next value afterwards.
pub trait ValueScanner {
    /// A scanner that refuses nesting past `max_depth`.
    fn limited(max_depth: usize) -> Self;

    /// How many of `bytes` complete the value, or `None` if it goes on past them.
    fn feed(&mut self, bytes: &[u8]) -> Result<Option<usize>>;

    /// Takes the value's next piece off `input`, and says whether that is its last.
    fn take<'a>(&mut self, input: &mut &'a [u8]) -> Result<(&'a [u8], bool)> {
        let end = self.feed(input)?;
        Ok((take(input, end.unwrap_or(input.len())), end.is_some()))
    }
}

/// Reads a header of a few bytes that may be split between chunks.
#[derive(Default)]
pub struct HeaderBuffer(Vec<u8>);

impl HeaderBuffer {
    /// Takes one header off `input`, or all of `input` if that is not enough. `parse` gives the
    /// header and its length.
    pub fn read<T>(
        &mut self,
        input: &mut &[u8],
        parse: impl Fn(&[u8]) -> Result<(T, usize)>,
    ) -> Result<Option<T>> {
        if let (true, Ok((header, length))) = (self.0.is_empty(), parse(input)) {
            take(input, length);
            return Ok(Some(header));
        }
        while let Some(&byte) = input.split_off_first() {
            self.0.push(byte);
            match parse(&self.0) {
                Err(ScanError::Truncated) => {}
                parsed => {
                    self.0.clear();
                    return parsed.map(|(header, _)| Some(header));
                }
            }
        }
        Ok(None)
    }

    /// Whether no header is half read.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Takes up to `count` bytes off the front of `input`.
pub fn take<'a>(input: &mut &'a [u8], count: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(count.min(input.len()));
    *input = rest;
    taken
}

/// Takes up to `left` bytes off the front of `input`, and subtracts their number from `left`.
pub fn take_counted<'a>(input: &mut &'a [u8], left: &mut u64) -> &'a [u8] {
    let taken = take(input, usize::try_from(*left).unwrap_or(usize::MAX));
    *left -= taken.len() as u64;
    taken
}

/// The big-endian number in the `width` bytes at `at`.
pub fn big_endian(bytes: &[u8], at: usize, width: usize) -> Result<u64> {
    Ok(span(bytes, at, width as u64)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// The `length` bytes at `at`.
fn span(doc: &[u8], at: usize, length: u64) -> Result<&[u8]> {
    usize::try_from(length).ok().and_then(|length| doc.get(at..)?.get(..length)).ok_or(ScanError::Truncated)
}

/// All from `at` on, which may be nothing.
fn tail(doc: &[u8], at: usize) -> &[u8] {
    doc.get(at..).unwrap_or_default()
}

/// `bytes` as a string.
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| ScanError::Expected("UTF-8 text"))
}
