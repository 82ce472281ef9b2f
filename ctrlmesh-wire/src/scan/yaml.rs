//! YAML as the apiserver writes it: block style, where indentation alone gives the structure.
//!
//! This is not for YAML that a person wrote. A value's range includes its last line break.

use std::borrow::Cow;

use super::{ByteEdit, DocumentSyntax, MapEntry, Result, ScanError, tail, utf8};

/// The apiserver writes YAML 1.1, where U+2028 and U+2029 break lines too. After a string that ends
/// in one, the next key or item follows with no `\n` between them.
const BREAKS: [&[u8]; 3] = [b"\n", "\u{2028}".as_bytes(), "\u{2029}".as_bytes()];

/// The length of `bytes` up to and including the first byte that could end a line.
pub fn next_possible_line_end(bytes: &[u8]) -> Option<usize> {
    memchr::memchr3(b'\n', 0xa8, 0xa9, bytes).map(|at| at + 1)
}

/// Whether `bytes` end with a line break.
pub fn ends_line(bytes: &[u8]) -> bool {
    BREAKS.iter().any(|it| bytes.ends_with(it))
}

/// A line's indentation, or `None` if it says nothing of the structure: it is empty, or it is only
/// the closing quote of a string that ends in a line break.
pub fn indentation(line: &[u8]) -> Option<usize> {
    let spaces = line.iter().take_while(|&&byte| byte == b' ').count();
    let rest = tail(line, spaces);
    (!rest.starts_with(b"'\n") && !BREAKS.iter().any(|it| rest.starts_with(it))).then_some(spaces)
}

fn is_line_start(doc: &[u8], at: usize) -> bool {
    at == 0 || doc.get(..at).is_some_and(ends_line)
}

/// Where the line after the one with `at` starts.
fn next_line(doc: &[u8], mut at: usize) -> usize {
    while let Some(length) = next_possible_line_end(tail(doc, at)) {
        at += length;
        if is_line_start(doc, at) {
            return at;
        }
    }
    doc.len()
}

/// The start of the first line after `at` that is indented by no more than `column`.
fn next_within(doc: &[u8], mut at: usize, column: usize) -> usize {
    loop {
        at = next_line(doc, at);
        if indentation(tail(doc, at)).is_some_and(|spaces| spaces <= column) {
            return at;
        }
    }
}

/// The column of `at`, and that of the first thing on its line that is not a dash.
fn columns(doc: &[u8], at: usize) -> (usize, usize) {
    let line = (0..=at).rfind(|&at| is_line_start(doc, at)).unwrap_or(0);
    let margin = tail(doc, line).chunks(2).take_while(|it| matches!(it, [b' ' | b'-', b' '])).count() * 2;
    (at - line, margin)
}

/// `at`, and the same column on each later line of its block that starts there.
fn siblings(doc: &[u8], at: usize, column: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(at), move |&at| {
        let line = next_within(doc, at, column);
        (line < doc.len() && indentation(tail(doc, line)) == Some(column)).then_some(line + column)
    })
}

/// The entry whose key is at `start`. A key in quotes keeps them: no key that is looked for is ever quoted.
fn member_at(doc: &[u8], start: usize) -> Option<MapEntry<'_>> {
    let next = next_line(doc, start);
    let line = doc.get(start..next)?;
    let colon = line.windows(2).position(|it| matches!(it, [b':', b' ' | b'\n']))?;
    let inline = start + colon + 2;
    let value = if inline < next { inline } else { next + indentation(tail(doc, next)).unwrap_or(0) };
    Some(MapEntry { key: line[..colon].into(), start, value })
}

/// The [`DocumentSyntax`] of the apiserver's YAML.
pub struct YamlSyntax;

impl DocumentSyntax for YamlSyntax {
    fn members(doc: &[u8], at: usize) -> Result<impl Iterator<Item = Result<MapEntry<'_>>>> {
        let (column, margin) = columns(doc, at);
        let empty = tail(doc, at).starts_with(b"{}\n");
        if column != margin && !empty {
            return Err(ScanError::Expected("a YAML mapping in block style"));
        }
        let starts = siblings(doc, at, column).take_while(move |_| !empty);
        Ok(starts.filter_map(|start| member_at(doc, start)).map(Ok))
    }

    fn elements(doc: &[u8], at: usize) -> Result<Vec<usize>> {
        let dashes = siblings(doc, at, columns(doc, at).0).take_while(|&at| tail(doc, at).starts_with(b"- "));
        Ok(dashes.map(|at| at + 2).collect())
    }

    fn end(doc: &[u8], at: usize) -> Result<usize> {
        let (column, margin) = columns(doc, at);
        // An array is not indented, so the next key of its map is in the same column.
        if let Some(last) = Self::elements(doc, at)?.pop() {
            return Ok(next_within(doc, last, column));
        }
        let parent = if column > margin { margin } else { column.saturating_sub(1) };
        Ok(next_within(doc, at, parent))
    }

    fn string(doc: &[u8], at: usize) -> Result<Cow<'_, str>> {
        let text = utf8(doc.get(at..Self::end(doc, at)?).unwrap_or_default())?;
        let word = text.trim_end();
        if word.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.')) {
            return Ok(word.into());
        }
        check_breaks(text.as_bytes())?;
        serde_saphyr::from_str::<String>(text).map(Cow::Owned).map_err(|_| ScanError::Expected("a string"))
    }

    fn is_null(doc: &[u8], at: usize) -> bool {
        tail(doc, at).starts_with(b"null\n")
    }

    fn set_null(doc: &[u8], at: usize) -> Result<ByteEdit> {
        let colon = doc.get(..at).unwrap_or_default().trim_ascii_end().len();
        Ok(ByteEdit { range: colon..Self::end(doc, at)?, bytes: b" null\n".into() })
    }

    fn set_string(doc: &[u8], at: usize, text: &str) -> Result<ByteEdit> {
        let quoted = format!("{}\n", serde_json::Value::from(text));
        Ok(ByteEdit { range: at..Self::end(doc, at)?, bytes: quoted.into() })
    }

    fn remove(doc: &[u8], at: usize, key: &str) -> Result<Vec<ByteEdit>> {
        let Some(MapEntry { start, value, .. }) = Self::member(doc, at, key)? else { return Ok(Vec::new()) };
        let line = start - columns(doc, start).0;
        Ok(vec![ByteEdit { range: line..Self::end(doc, value)?, bytes: Vec::new() }])
    }
}

/// Rejects the characters that end a line for the apiserver's YAML parser and not for ours.
pub(crate) fn check_breaks(yaml: &[u8]) -> Result<()> {
    let has = |mark| memchr::memmem::find(yaml, str::as_bytes(mark)).is_some();
    if ["\u{85}", "\u{2028}", "\u{2029}"].into_iter().any(has) {
        return Err(ScanError::Expected("YAML in which U+0085, U+2028 and U+2029 are escaped"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_that_the_apiserver_would_read_otherwise_is_an_error() {
        assert_eq!(YamlSyntax::string("'a\u{e9} b'\n".as_bytes(), 0).as_deref(), Ok("a\u{e9} b"));
        assert!(YamlSyntax::string("'a\u{2029}    b'\n".as_bytes(), 0).is_err());
    }
}
