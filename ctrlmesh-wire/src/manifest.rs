//! Reads a manifest: from a file's bytes to its YAML or JSON documents.

use std::borrow::Cow;

use encoding_rs::UTF_8;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::{Error, NonFiniteFloatPolicy, UserMessageFormatter};

/// The most bytes that a manifest may have, with its aliases expanded.
pub const MAX_FILE_BYTES: usize = 4 << 20;
/// Bounds what aliases to empty values can expand to; they cost memory but have no bytes to count.
const MAX_NODES: usize = MAX_FILE_BYTES / 4;

/// The documents in a file. The error says what is wrong and how to mend it, and never quotes the file.
pub fn parse(bytes: &[u8]) -> Result<Vec<Value>, String> {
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
        near if near.contains(is_odd_space) => ODD_SPACE_ADVICE,
        near if near.contains("```") => "remove the Markdown fence",
        near if near.contains("{{") => "render the template first",
        near if near.trim_start().starts_with("//") || near.contains("\n//") => "start a comment with #",
        _ if what.contains("tab") => "indent with spaces",
        near if what.contains("alias") && near.contains('*') => "put a * in quotes",
        _ => return None,
    })
}

/// The advice to give for a character that [`is_odd_space`] finds.
pub const ODD_SPACE_ADVICE: &str =
    "there is a non-breaking or invisible space here; retype it as a plain one";

/// Whether `c` is a non-ASCII or invisible space, as text that is copied from a web page often has.
pub fn is_odd_space(c: char) -> bool {
    !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'))
}

/// UTF-8, unless a byte order mark says UTF-16, as in the files that Windows PowerShell writes.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    match UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (text, encoding, true) => {
            let line =
                text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
            Err(format!("line {line} is not {}; save the file as UTF-8", encoding.name()))
        }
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

/// Every object in a manifest, of whatever kind, with its lists unpacked.
pub fn objects(bytes: &[u8]) -> Result<Vec<Value>, String> {
    let unpack = |mut document: Value| {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match document.get_mut("items").filter(|_| is_list).map(Value::take) {
            Some(Value::Array(items)) => items,
            _ => vec![document],
        }
    };
    Ok(parse(bytes)?.into_iter().flat_map(unpack).filter(|it| !it.is_null()).collect())
}
