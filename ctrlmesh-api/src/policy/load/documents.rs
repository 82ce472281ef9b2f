//! From a file's bytes to its documents.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::{Error, NonFiniteFloatPolicy, UserMessageFormatter};

use super::MAX_FILE_BYTES;

/// Bounds what aliases to empty values can expand to; they cost memory but have no bytes to count.
const MAX_NODES: usize = MAX_FILE_BYTES / 4;

pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Value>, String> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err("the file is over 4 MiB; leave out the documents that are not ctrlmesh's".to_owned());
    }
    // Files that were joined keep their byte order marks.
    let text = decode(bytes)?.replace("\n\u{feff}", "\n");
    // A YAML parser may take a NUL for the end, and so lose the documents after it.
    if text.contains('\0') {
        return Err("the file has NUL bytes in it; save it as UTF-8 text".to_owned());
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_total_scalar_bytes: MAX_FILE_BYTES,
            max_nodes: MAX_NODES,
            max_events: 4 * MAX_NODES,
            max_documents: MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
        // kubectl reads YAML 1.1.
        legacy_octal_numbers: true,
        // A commit hash such as 12e45678 is no number.
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    let yaml = separate_json(&text);
    // A few lines of aliases would take hundreds of MiB before they reach the limit, so they are first only counted.
    let counted = match yaml.contains('&') {
        true => serde_saphyr::from_multiple_with_options::<IgnoredAny>(&yaml, options.clone()).map(drop),
        false => Ok(()),
    };
    counted.and_then(|()| serde_saphyr::from_multiple_with_options(&yaml, options)).map_err(|error| {
        if is_over_budget(&error) {
            return "the file is over 4 MiB with its aliases expanded, or nested too deeply".to_owned();
        }
        let what = error.render_with_formatter(&UserMessageFormatter);
        let line = error.location().and_then(|it| usize::try_from(it.line()).ok()).unwrap_or_default();
        let fix = likely_fix(&yaml, line, &what).map(|fix| format!("; {fix}")).unwrap_or_default();
        format!("not valid YAML or JSON: {what}{fix}")
    })
}

fn is_over_budget(error: &Error) -> bool {
    match error {
        Error::AliasError { error, .. } => is_over_budget(error),
        other => matches!(other, Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. }),
    }
}

/// The usual causes of a syntax error. The line is never quoted: it could be a Secret's.
fn likely_fix(text: &str, line: usize, what: &str) -> Option<&'static str> {
    // A parser often stumbles one line after the cause.
    let near = text.lines().take(line).skip(line.saturating_sub(2)).collect::<Vec<_>>().join("\n");
    Some(match near {
        _ if what.contains("duplicate") => "remove one, or put \"---\" between two resources",
        near if near.contains(is_odd_space) => ODD_SPACE,
        near if near.contains("```") => "remove the Markdown fence",
        near if near.contains("{{") => "render the template first",
        near if near.trim_start().starts_with("//") || near.contains("\n//") => "start a comment with #",
        _ if what.contains("tab") => "indent with spaces",
        near if what.contains("alias") && near.contains('*') => "put a * in quotes",
        _ => return None,
    })
}

pub(super) const ODD_SPACE: &str =
    "there is a non-breaking or invisible space here; retype it as a plain one";

/// What a copy from a web page leaves where a space seems to be.
pub(super) fn is_odd_space(c: char) -> bool {
    !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'))
}

/// UTF-8, or UTF-16 as Windows PowerShell writes it.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [_, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, _, ..] => utf16(bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(Cow::from).map_err(|error| {
            let line = rest.iter().take(error.valid_up_to()).filter(|byte| **byte == b'\n').count() + 1;
            format!("line {line} is not UTF-8; save the file as UTF-8")
        }),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'_, str>, String> {
    let (pairs, odd) = bytes.as_chunks();
    match char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>() {
        Ok(text) if odd.is_empty() => Ok(text.into()),
        _ => Err("the file is not valid UTF-16; save it as UTF-8".to_owned()),
    }
}

/// Makes YAML documents of JSON values that follow one another, as `jq` prints them, on the same lines.
fn separate_json(text: &str) -> Cow<'_, str> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut yaml, mut start) = (String::new(), 0);
    while let Some(value) = values.next() {
        let (Ok(_), Some(json)) = (value, text.get(start..values.byte_offset())) else { return text.into() };
        let Some((space, object)) = json.split_once('{').filter(|(space, _)| space.trim().is_empty()) else {
            return text.into();
        };
        let newline = if start == 0 && space.is_empty() || space.ends_with('\n') { "" } else { "\n" };
        yaml.extend([space, newline, "--- {", object]);
        start = values.byte_offset();
    }
    yaml.into()
}
