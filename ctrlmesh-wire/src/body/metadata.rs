//! Reads an object's UID, labels and owner, and a delete's propagation policy, from a body.

use super::document::{BodyError, ReadableBody, find_all};
use crate::encoding::Encoding;
use crate::owner::OwnerRef;
use crate::request::QueryString;
use crate::scan::cbor::CborSyntax;
use crate::scan::json::JsonSyntax;
use crate::scan::{self, DocumentSyntax, protobuf, utf8};
use crate::selector::Labels;

/// The UID in a reply: that of an object, or of the one that a `Status` says was deleted.
pub fn uid(encoding: Encoding, reply: &[u8]) -> Option<String> {
    const PATHS: [[&str; 2]; 2] = [["metadata", "uid"], ["details", "uid"]];
    const FIELDS: [[u64; 2]; 2] = [protobuf::UID, [5, 6]];
    let uid = match ReadableBody::open(encoding, reply).ok()? {
        ReadableBody::Json(text) => PATHS.iter().find_map(|path| string::<JsonSyntax>(&text, path)),
        ReadableBody::Cbor => PATHS.iter().find_map(|path| string::<CborSyntax>(reply, path)),
        ReadableBody::Protobuf => FIELDS.iter().find_map(|path| protobuf_string(reply, path)),
        ReadableBody::Empty => None,
    };
    uid.filter(|uid| !uid.is_empty())
}

/// An object's labels. `None` if the body cannot be read.
pub fn labels(encoding: Encoding, body: &[u8]) -> Option<Labels> {
    match ReadableBody::open(encoding, body).ok()? {
        ReadableBody::Json(text) => label_map::<JsonSyntax>(&text).ok(),
        ReadableBody::Cbor => label_map::<CborSyntax>(body).ok(),
        ReadableBody::Protobuf => protobuf_labels(body).ok(),
        ReadableBody::Empty => None,
    }
}

/// The [main](OwnerRef::main) owner of an object, if it has any.
pub fn owner(encoding: Encoding, body: &[u8]) -> Result<Option<OwnerRef>, BodyError> {
    Ok(match ReadableBody::open(encoding, body)? {
        ReadableBody::Json(text) => main_owner::<JsonSyntax>(&text)?,
        ReadableBody::Cbor => main_owner::<CborSyntax>(body)?,
        ReadableBody::Protobuf => OwnerRef::read_protobuf(protobuf::unwrap(body)?)?,
        ReadableBody::Empty => None,
    })
}

/// Whether a delete asks to orphan the object's dependents. `None` if it leaves that to the default.
///
/// The apiserver reads the options from the body if there is one, and otherwise from the query.
pub fn orphans(query: &QueryString<'_>, encoding: Option<Encoding>, body: &[u8]) -> Option<bool> {
    const FLAG: &str = "orphanDependents";
    const POLICY: &str = "propagationPolicy";
    let (flag, policy) = if body.is_empty() {
        (query.first(FLAG).map(|_| query.flag(FLAG)), query.first(POLICY).map(String::from))
    } else {
        match ReadableBody::open(encoding?, body).ok()? {
            ReadableBody::Json(text) => {
                (boolean::<JsonSyntax>(&text, FLAG, b't'), string::<JsonSyntax>(&text, &[POLICY]))
            }
            ReadableBody::Cbor => {
                (boolean::<CborSyntax>(body, FLAG, 0xf5), string::<CborSyntax>(body, &[POLICY]))
            }
            ReadableBody::Protobuf => (protobuf_boolean(body, 3), protobuf_string(body, &[4])),
            ReadableBody::Empty => (None, None),
        }
    };
    flag.or(policy.map(|policy| policy == "Orphan"))
}

fn string<S: DocumentSyntax>(doc: &[u8], path: &[&str]) -> Option<String> {
    S::string(doc, find_all::<S>(doc, 0, path).ok()?.pop()?).ok().map(String::from)
}

/// `true_byte` is how the syntax starts the value `true`.
fn boolean<S: DocumentSyntax>(doc: &[u8], key: &str, true_byte: u8) -> Option<bool> {
    Some(*doc.get(find_all::<S>(doc, 0, &[key]).ok()?.pop()?)? == true_byte)
}

fn main_owner<S: DocumentSyntax>(doc: &[u8]) -> scan::Result<Option<OwnerRef>> {
    let owners = find_all::<S>(doc, 0, &["metadata", "ownerReferences"])?.pop();
    owners.map_or(Ok(None), |at| OwnerRef::read::<S>(doc, at))
}

fn label_map<S: DocumentSyntax>(doc: &[u8]) -> scan::Result<Labels> {
    let mut labels = Labels::new();
    for at in find_all::<S>(doc, 0, &["metadata", "labels"])? {
        for member in S::members(doc, at)? {
            let member = member?;
            labels.insert(utf8(&member.key)?.to_owned(), S::string(doc, member.value)?.into_owned());
        }
    }
    Ok(labels)
}

fn protobuf_string(envelope: &[u8], path: &[u64]) -> Option<String> {
    utf8(protobuf::get(protobuf::unwrap(envelope).ok()?, path).ok()??).ok().map(String::from)
}

fn protobuf_boolean(envelope: &[u8], number: u64) -> Option<bool> {
    let fields = protobuf::fields(protobuf::unwrap(envelope).ok()?).map_while(Result::ok);
    Some(fields.filter(|field| field.header.number == number).last()?.is_true())
}

fn protobuf_labels(envelope: &[u8]) -> scan::Result<Labels> {
    const LABELS: u64 = 11;
    let mut labels = Labels::new();
    for entry in protobuf::fields(protobuf::get(protobuf::unwrap(envelope)?, &[1])?.unwrap_or_default()) {
        let entry = entry?;
        if entry.header.number == LABELS {
            let text = |number| utf8(protobuf::get(entry.payload, &[number])?.unwrap_or_default());
            labels.insert(text(1)?.to_owned(), text(2)?.to_owned());
        }
    }
    Ok(labels)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::Encoding::{Cbor, Json, Protobuf, Yaml};

    #[test]
    fn a_uid_is_read_from_an_object_or_a_status() {
        let replies: [(Encoding, &[u8]); 6] = [
            (Json, br#"{"metadata":{"uid":"u"}}"#),
            (Json, br#"{"kind":"Status","metadata":{},"details":{"uid":"u"}}"#),
            (Yaml, b"metadata:\n  uid: u\n"),
            (Cbor, b"\xa1\x68metadata\xa1\x63uid\x61u"),
            (Protobuf, b"k8s\0\x12\x05\x0a\x03\x2a\x01u"),
            (Protobuf, b"k8s\0\x12\x07\x0a\x00\x2a\x03\x32\x01u"),
        ];
        for (encoding, reply) in replies {
            assert_eq!(uid(encoding, reply).as_deref(), Some("u"), "{}", reply.escape_ascii());
        }
        assert_eq!(uid(Json, br#"{"kind":"Status","metadata":{}}"#), None);
    }

    #[test]
    fn labels_are_read_in_every_encoding() {
        let bodies: [(Encoding, &[u8]); 4] = [
            (Json, br#" {"metadata":{"labels":{"a":"b"}}}"#),
            (Yaml, b"metadata:\n  labels: {a: b}\n"),
            (Cbor, b"\xa1\x68metadata\xa1\x66labels\xa1\x61a\x61b"),
            (Protobuf, b"k8s\0\x12\x0a\x0a\x08\x5a\x06\x0a\x01a\x12\x01b"),
        ];
        for (encoding, body) in bodies {
            assert_eq!(labels(encoding, body), Some([("a".into(), "b".into())].into()), "{encoding:?}");
        }
        assert_eq!(labels(Json, b"{"), None);
    }

    #[test]
    fn the_controller_is_read_in_every_encoding() {
        let bodies: [(Encoding, &[u8]); 4] = [
            (Json, br#"{"metadata":{"ownerReferences":[{"name":"a"},{"name":"b","controller":true}]}}"#),
            (Yaml, b"metadata:\n  ownerReferences: [{name: b}, {name: a, controller: false}]\n"),
            (Cbor, b"\xa1\x68metadata\xa1\x6fownerReferences\x82\xa1\x64name\x61a\xa2\x64name\x61b\x6acontroller\xf5"),
            (Protobuf, b"k8s\0\x12\x0e\x0a\x0c\x6a\x03\x1a\x01a\x6a\x05\x1a\x01b\x30\x01"),
        ];
        for (encoding, body) in bodies {
            assert_eq!(owner(encoding, body).unwrap().unwrap().name, "b", "{encoding:?}");
        }
        assert_eq!(owner(Json, br#"{"metadata":{"ownerReferences":null}}"#), Ok(None));
        assert!(owner(Json, br#"{"metadata":{"ownerReferences":{}}}"#).is_err());
    }

    #[test]
    fn the_propagation_policy_is_read_where_the_apiserver_reads_it() {
        let cases: [(&str, Encoding, &[u8], Option<bool>); 10] = [
            ("", Json, b"", None),
            ("propagationPolicy=Orphan", Json, b"", Some(true)),
            ("orphanDependents=false", Json, b"", Some(false)),
            ("propagationPolicy=Orphan", Json, b"{}", None),
            ("", Json, br#"{"propagationPolicy":"Foreground"}"#, Some(false)),
            ("", Json, br#"{"orphanDependents": true}"#, Some(true)),
            ("", Cbor, b"\xa1\x70orphanDependents\xf4", Some(false)),
            ("", Protobuf, b"k8s\0\x12\x08\x22\x06Orphan", Some(true)),
            ("", Protobuf, b"k8s\0\x12\x02\x18\x01", Some(true)),
            ("", Protobuf, b"k8s\0\x12\x02\x18\x00", Some(false)),
        ];
        for (query, encoding, body, expected) in cases {
            let found = orphans(&QueryString::new(query), Some(encoding), body);
            assert_eq!(found, expected, "{query} {}", body.escape_ascii());
        }
    }
}
