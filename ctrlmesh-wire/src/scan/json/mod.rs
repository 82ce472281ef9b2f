//! Finds and edits values in JSON, compact or indented.

mod scanner;

use std::borrow::Cow;

use super::{ByteEdit, DocumentSyntax, MapEntry, Result, ScanError, ValueScanner, tail, utf8};

pub use scanner::JsonScanner;

/// The [`DocumentSyntax`] of JSON.
pub struct JsonSyntax;

/// Whether JSON takes `byte` for white space.
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

/// The first position from `at` on that is not white space.
pub fn skip_space(doc: &[u8], at: usize) -> usize {
    at + tail(doc, at).iter().take_while(|&&byte| is_space(byte)).count()
}

/// Passes `byte` and the white space on both sides of it.
fn expect(doc: &[u8], at: usize, byte: u8, what: &'static str) -> Result<usize> {
    let at = skip_space(doc, at);
    match doc.get(at) {
        Some(&found) if found == byte => Ok(skip_space(doc, at + 1)),
        Some(_) => Err(ScanError::Expected(what)),
        None => Err(ScanError::Truncated),
    }
}

/// Where the entry after the value at `value` starts, or `None` at the container's `close`.
fn after(doc: &[u8], value: usize, close: u8) -> Result<Option<usize>> {
    let at = skip_space(doc, JsonSyntax::end(doc, value)?);
    if doc.get(at) == Some(&close) { Ok(None) } else { expect(doc, at, b',', "a comma").map(Some) }
}

/// A string's unescaped bytes, and where it ends. They are copied only if there is an escape.
fn unquote(doc: &[u8], at: usize) -> Result<(Cow<'_, [u8]>, usize)> {
    let end = JsonSyntax::end(doc, at)?;
    let Some(quoted @ [b'"', text @ .., b'"']) = doc.get(at..end) else {
        return Err(ScanError::Expected("a string"));
    };
    if !text.contains(&b'\\') {
        return Ok((text.into(), end));
    }
    // Go takes a lone surrogate for U+FFFD, where serde refuses. Either way the string is none of the keys that are
    // looked for.
    let unescaped = serde_json::from_slice::<String>(quoted);
    Ok((unescaped.map_or(text.into(), |text| text.into_bytes().into()), end))
}

fn member_at(doc: &[u8], start: usize) -> Result<MapEntry<'_>> {
    let (key, end) = unquote(doc, start)?;
    Ok(MapEntry { key, start, value: expect(doc, end, b':', "a colon")? })
}

impl DocumentSyntax for JsonSyntax {
    fn members(doc: &[u8], at: usize) -> Result<impl Iterator<Item = Result<MapEntry<'_>>>> {
        let first = expect(doc, at, b'{', "a JSON object")?;
        let mut first = Some(first).filter(|&at| doc.get(at) != Some(&b'}'));
        let mut previous = None;
        Ok(std::iter::from_fn(move || {
            let start = match first.take() {
                Some(start) => Ok(start),
                None => after(doc, previous.take()?, b'}').transpose()?,
            };
            Some(
                start.and_then(|start| member_at(doc, start)).inspect(|member| previous = Some(member.value)),
            )
        }))
    }

    fn elements(doc: &[u8], at: usize) -> Result<Vec<usize>> {
        let mut next = Some(expect(doc, at, b'[', "a JSON array")?).filter(|&at| doc.get(at) != Some(&b']'));
        let mut elements = Vec::new();
        while let Some(at) = next {
            elements.push(at);
            next = after(doc, at, b']')?;
        }
        Ok(elements)
    }

    fn end(doc: &[u8], at: usize) -> Result<usize> {
        Ok(at + JsonScanner::limited(usize::MAX).feed(tail(doc, at))?.ok_or(ScanError::Truncated)?)
    }

    fn string(doc: &[u8], at: usize) -> Result<Cow<'_, str>> {
        Ok(match unquote(doc, at)?.0 {
            Cow::Borrowed(text) => utf8(text)?.into(),
            Cow::Owned(text) => utf8(&text)?.to_owned().into(),
        })
    }

    fn is_null(doc: &[u8], at: usize) -> bool {
        tail(doc, at).starts_with(b"null")
    }

    fn set_null(doc: &[u8], at: usize) -> Result<ByteEdit> {
        Ok(ByteEdit { range: at..Self::end(doc, at)?, bytes: b"null".into() })
    }

    fn set_string(doc: &[u8], at: usize, text: &str) -> Result<ByteEdit> {
        Ok(ByteEdit {
            range: at..Self::end(doc, at)?,
            bytes: serde_json::Value::from(text).to_string().into(),
        })
    }

    fn remove(doc: &[u8], at: usize, key: &str) -> Result<Vec<ByteEdit>> {
        let Some(MapEntry { start, value, .. }) = Self::member(doc, at, key)? else { return Ok(Vec::new()) };
        // One comma goes too: the one after the entry, or else the one before it.
        let range = match after(doc, value, b'}')? {
            Some(next) => start..next,
            None => {
                let before = doc.get(..start).unwrap_or_default().trim_ascii_end();
                before.strip_suffix(b",").unwrap_or(before).len()..Self::end(doc, value)?
            }
        };
        Ok(vec![ByteEdit { range, bytes: Vec::new() }])
    }
}
