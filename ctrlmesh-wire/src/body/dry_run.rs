//! Reads and sets `dryRun` in the `DeleteOptions` of a body.

use super::document::{BodyError, ReadableBody};
use crate::encoding::Encoding;
use crate::scan::cbor::CborSyntax;
use crate::scan::json::{JsonSyntax, skip_space};
use crate::scan::{self, DocumentSyntax, ScanError, protobuf};

const KEY: &str = "dryRun";
const ALL: &str = "All";
/// `dryRun` in a `DeleteOptions` message.
const DRY_RUN_FIELD: u64 = 5;
/// `deleteOptions` in an `Eviction` message.
const OPTIONS_FIELD: u64 = 2;

/// Where a body has its `DeleteOptions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeleteOptionsLocation {
    /// The body is itself a `DeleteOptions`.
    Delete,
    /// The body is an `Eviction`, with the options in `deleteOptions`.
    Eviction,
}

/// Whether the options plainly ask for a dry run. A body that decoders could disagree on does not.
pub fn is_set(encoding: Encoding, body: &[u8], options: DeleteOptionsLocation) -> bool {
    let (keys, fields): (&[&str], &[u64]) = match options {
        DeleteOptionsLocation::Delete => (&[KEY], &[DRY_RUN_FIELD]),
        DeleteOptionsLocation::Eviction => (&["deleteOptions", KEY], &[OPTIONS_FIELD, DRY_RUN_FIELD]),
    };
    let is_set = match ReadableBody::open(encoding, body) {
        Ok(ReadableBody::Json(text)) => says_all::<JsonSyntax>(&text, skip_space(&text, 0), keys),
        Ok(ReadableBody::Cbor) => says_all::<CborSyntax>(body, 0, keys),
        Ok(ReadableBody::Protobuf) => protobuf::unwrap(body)
            .and_then(|message| protobuf::get(message, fields))
            .map(|value| value == Some(ALL.as_bytes())),
        Ok(ReadableBody::Empty) | Err(_) => Ok(false),
    };
    is_set == Ok(true)
}

/// The `DeleteOptions` in `body`, with `dryRun: [All]`. YAML comes back as JSON, which is YAML too.
pub fn set(encoding: Encoding, body: &[u8]) -> Result<Vec<u8>, BodyError> {
    Ok(match ReadableBody::open(encoding, body)? {
        ReadableBody::Empty => set_in_json(b"{}")?,
        ReadableBody::Json(text) => set_in_json(&text)?,
        ReadableBody::Cbor => set_in_cbor(body)?,
        ReadableBody::Protobuf => set_in_protobuf(body)?,
    })
}

/// Whether the array at `keys` holds only `All`, and no key on the way to it is repeated.
fn says_all<S: DocumentSyntax>(doc: &[u8], mut at: usize, keys: &[&str]) -> scan::Result<bool> {
    for key in keys {
        let mut members = S::members(doc, at)?.collect::<scan::Result<Vec<_>>>()?;
        members.retain(|member| *member.key == *key.as_bytes());
        let [only] = members.as_slice() else { return Ok(false) };
        at = only.value;
    }
    let values = S::elements(doc, at)?;
    Ok(!values.is_empty() && values.into_iter().all(|at| S::string(doc, at).is_ok_and(|it| it == ALL)))
}

/// The bytes of each member but `dryRun`. They are copied, since a decoder would settle repeated keys and broken
/// text in its own way, and not in the apiserver's.
fn other_members<S: DocumentSyntax>(doc: &[u8]) -> scan::Result<Vec<&[u8]>> {
    let mut others = Vec::new();
    for member in S::members(doc, 0)? {
        let member = member?;
        if *member.key != *KEY.as_bytes() {
            others.push(doc.get(member.start..S::end(doc, member.value)?).ok_or(ScanError::Truncated)?);
        }
    }
    Ok(others)
}

fn set_in_json(text: &[u8]) -> scan::Result<Vec<u8>> {
    let members = [vec![&br#"{"dryRun":["All"]"#[..]], other_members::<JsonSyntax>(text)?].concat();
    Ok([members.join(&b','), vec![b'}']].concat())
}

fn set_in_cbor(body: &[u8]) -> scan::Result<Vec<u8>> {
    // The self-described tag, a map of indefinite length, and its first entry.
    let start = b"\xd9\xd9\xf7\xbf\x66dryRun\x81\x63All";
    Ok([&start[..], &other_members::<CborSyntax>(body)?.concat(), b"\xff"].concat())
}

/// Builds the envelope anew, since one for empty options may have no message to edit.
fn set_in_protobuf(body: &[u8]) -> scan::Result<Vec<u8>> {
    let mut options = protobuf::without(protobuf::unwrap(body)?, DRY_RUN_FIELD)?;
    protobuf::write_field(DRY_RUN_FIELD, ALL.as_bytes(), &mut options);
    let envelope = body.strip_prefix(protobuf::MAGIC).unwrap_or_default();
    let mut out = [protobuf::MAGIC, &protobuf::without(envelope, protobuf::RAW)?].concat();
    protobuf::write_field(protobuf::RAW, &options, &mut out);
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::Encoding::{Cbor, Json, Protobuf, Yaml};

    #[test]
    fn setting_it_keeps_the_other_options() {
        let json = br#"{"dryRun":["All"],"gracePeriodSeconds":7}"#;
        let cases: [(Encoding, &[u8], &[u8]); 8] = [
            (Json, br#"{"dryRun":["All"],"dryRun":null,"gracePeriodSeconds":7}"#, json),
            (Json, b"{\"a\":\"\xff\", \"a\":-0}", b"{\"dryRun\":[\"All\"],\"a\":\"\xff\",\"a\":-0}"),
            (Json, b"null", br#"{"dryRun":["All"]}"#),
            (Yaml, b"dryRun: []\ngracePeriodSeconds: 7\n", json),
            (Protobuf, b"k8s\0\x0a\x00\x12\x02\x08\x07", b"k8s\0\x0a\x00\x12\x07\x08\x07\x2a\x03All"),
            (Protobuf, b"k8s\0\x0a\x00", b"k8s\0\x0a\x00\x12\x05\x2a\x03All"),
            (
                Cbor,
                b"\xd9\xd9\xf7\xa2\x46dryRun\x80\x41g\x07",
                b"\xd9\xd9\xf7\xbf\x66dryRun\x81\x63All\x41g\x07\xff",
            ),
            (Cbor, b"\xa0", b"\xd9\xd9\xf7\xbf\x66dryRun\x81\x63All\xff"),
        ];
        for (encoding, before, after) in cases {
            assert!(!is_set(encoding, before, DeleteOptionsLocation::Delete), "{}", before.escape_ascii());
            assert_eq!(
                set(encoding, before).unwrap().escape_ascii().to_string(),
                after.escape_ascii().to_string()
            );
            assert!(is_set(encoding, after, DeleteOptionsLocation::Delete), "{}", after.escape_ascii());
        }
    }

    #[test]
    fn an_eviction_has_its_options_one_level_down() {
        let eviction = b"k8s\0\x12\x07\x12\x05\x2a\x03All";
        assert!(is_set(Protobuf, eviction, DeleteOptionsLocation::Eviction));
        assert!(!is_set(Protobuf, eviction, DeleteOptionsLocation::Delete));
    }

    #[test]
    fn a_body_that_is_no_options_is_an_error() {
        for (encoding, body) in [(Json, "[]"), (Json, " "), (Protobuf, "{}"), (Cbor, "\x01")] {
            assert!(set(encoding, body.as_bytes()).is_err(), "{body:?}");
        }
    }
}
