//! Request bodies in each encoding, against the apiserver's serializers: a lock's name, and `dryRun`.
//!
//! Anyone may have written a body, so this holds for all that the apiserver accepts. An input is a byte that picks
//! the encoding, and then the body.

use ctrlmesh_wire::body::dry_run::{self, DeleteOptionsLocation};
use ctrlmesh_wire::body::{name, rename};
use ctrlmesh_wire::encoding::Encoding;
use serde_json::{Value, json};

use crate::fields::{self, MAGIC, ProtobufFields};
use crate::maps::mutate_value;
use crate::reference::documents;
use crate::reply::{CBOR, JSON, PROTOBUF, YAML};
use crate::write::{encode, style};
use crate::{Mutator, kubernetes, messages};

const TYPES: [&str; 4] = [JSON, PROTOBUF, CBOR, YAML];
const RENAMED: &str = "lock---shard";

#[derive(Clone, Copy)]
struct RequestBody<'a> {
    content_type: &'static str,
    encoding: Encoding,
    bytes: &'a [u8],
}

impl<'a> RequestBody<'a> {
    fn read(input: &'a [u8]) -> Option<Self> {
        let (&choice, bytes) = input.split_first()?;
        let content_type = TYPES[usize::from(choice) % TYPES.len()];
        Some(Self { content_type, encoding: Encoding::of_content_type(content_type)?, bytes })
    }

    fn decode(self, as_what: &str, bytes: &[u8]) -> Option<Value> {
        kubernetes::ask(as_what, &[self.content_type.as_bytes(), b" ", bytes].concat())
    }

    /// The result for a body that the apiserver accepts. A refusal is safe, so one is allowed for what no encoder
    /// writes, such as a CBOR tag or a protobuf group, and for YAML, on whose corners no two parsers agree.
    fn expect<T>(self, result: Result<T, impl std::fmt::Debug>) -> Option<T> {
        let is_plain = match self.encoding {
            Encoding::Json => true,
            Encoding::Cbor => decoded(self).first().is_some_and(Value::is_object),
            Encoding::Protobuf => self.bytes.strip_prefix(MAGIC).is_some_and(|it| is_plain(it, &[2, 1])),
            Encoding::Yaml => false,
        };
        if is_plain { Some(result.expect("a sound body was refused")) } else { result.ok() }
    }

    /// YAML takes no key of more than 1,024 characters. The apiserver refuses an edited body that has one.
    fn if_legible(self, edited: Vec<u8>) -> Option<Vec<u8>> {
        let is_short = |text: &str| text.split("\":").all(|it| it.len() < 1024);
        (self.encoding != Encoding::Yaml || str::from_utf8(&edited).is_ok_and(is_short)).then_some(edited)
    }
}

/// Whether an encoder could have written `message`, and the messages along `path` in it.
fn is_plain(message: &[u8], path: &[u32]) -> bool {
    let Some(mut fields) = ProtobufFields::canonical(message) else { return false };
    path.split_first().is_none_or(|(&number, deeper)| {
        !fields.has(number) || fields.only(number).is_some_and(|payload| is_plain(payload, deeper))
    })
}

/// Checks one input, and panics if ctrlmesh gets it wrong.
pub fn check(input: &[u8]) -> Option<()> {
    let body = RequestBody::read(input)?;
    lock(body);
    options(body);
    json_patch(body)
}

fn lock(body: RequestBody<'_>) -> Option<()> {
    let found = name(body.encoding, body.bytes);
    let mut lease = body.decode("lease", body.bytes)?;
    // No name has the character that stands for bytes that are not text.
    let theirs = lease["metadata"]["name"].as_str().map(str::to_owned);
    theirs.as_ref().is_none_or(|name| !name.contains('\u{fffd}')).then_some(())?;
    assert_eq!(body.expect(found)?, theirs);

    let renamed = rename(body.encoding, body.bytes, &theirs?, RENAMED).unwrap().unwrap();
    lease["metadata"]["name"] = RENAMED.into();
    assert_eq!(body.decode("lease", &body.if_legible(renamed)?), Some(lease));
    Some(())
}

fn options(body: RequestBody<'_>) -> Option<()> {
    let is_dry = |options: &Value| options["dryRun"].as_array().is_some_and(|it| !it.is_empty());
    if dry_run::is_set(body.encoding, body.bytes, DeleteOptionsLocation::Eviction) {
        assert!(body.decode("eviction", body.bytes).is_none_or(|it| is_dry(&it["deleteOptions"])));
    }
    let is_set = dry_run::is_set(body.encoding, body.bytes, DeleteOptionsLocation::Delete);
    let edited = dry_run::set(body.encoding, body.bytes);
    // With no body, the options are in the query.
    let mut options = body.decode("options", body.bytes).filter(|_| !body.bytes.is_empty())?;
    assert!(!is_set || is_dry(&options), "a real deletion was taken for a dry run");

    options["dryRun"] = json!(["All"]);
    assert_eq!(body.decode("options", &body.if_legible(body.expect(edited)?)?), Some(options));
    Some(())
}

fn json_patch(body: RequestBody<'_>) -> Option<()> {
    let renamed = rename(body.encoding, body.bytes, "lock", RENAMED);
    let [mut patch] =
        documents(JSON, body.bytes).ok().filter(|_| body.content_type == JSON)?.try_into().ok()?;
    for operation in patch.as_array_mut()? {
        let pointer = match operation["path"].as_str()? {
            "" if operation["value"]["metadata"].is_object() => "/value/metadata/name",
            "/metadata" if operation["value"].is_object() => "/value/name",
            "" | "/metadata" => return None,
            "/metadata/name" => "/value",
            _ => continue,
        };
        if let Some(name) = operation.pointer_mut(pointer).filter(|name| *name == "lock") {
            *name = RENAMED.into();
        }
    }
    assert_eq!(documents(JSON, renamed.unwrap().as_deref().unwrap_or(body.bytes)), Ok(vec![patch]));
    Some(())
}

/// Derives the next input from `input`.
pub fn mutate(input: &[u8], mutator: &mut Mutator) -> Vec<u8> {
    let choice = mutator.rng.usize(..TYPES.len());
    let (choice, bytes) = match (mutator.rng.u32(..32), RequestBody::read(input)) {
        (0, _) if TYPES[choice] == PROTOBUF => (choice, sample_in_protobuf(mutator)),
        (0, _) => (choice, encode(TYPES[choice], mutator.sample(style()), &sample(mutator))),
        (1..16, Some(body)) if body.content_type == PROTOBUF => {
            (input[0].into(), fields::mutate(body.bytes, mutator))
        }
        (1..8, Some(body)) if let Ok([mut value]) = <[_; 1]>::try_from(decoded(body)) => {
            mutate_value(&mut value, mutator);
            (choice, encode(TYPES[choice], mutator.sample(style()), &value))
        }
        _ => return mutator.raw(input),
    };
    [&[choice as u8], &bytes[..]].concat()
}

fn decoded(body: RequestBody<'_>) -> Vec<Value> {
    documents(body.content_type, body.bytes).unwrap_or_default()
}

fn sample(mutator: &mut Mutator) -> Value {
    let metadata = json!({"name": "lock", "annotations": {"name": "x"}});
    let options = json!({"dryRun": ["All"], "gracePeriodSeconds": 7, "preconditions": {"uid": "1"}});
    match mutator.rng.u32(..4) {
        0 => json!({"metadata": metadata, "spec": {"holderIdentity": "a", "leaseTransitions": 3}}),
        1 => json!({"metadata": metadata, "deleteOptions": options}),
        2 => {
            json!([{"op": "add", "path": "/metadata", "value": metadata}, {"path": "/metadata/name", "value": "lock"}])
        }
        _ => options,
    }
}

fn sample_in_protobuf(mutator: &mut Mutator) -> Vec<u8> {
    let samples: [(_, _, &[u8]); 3] = [
        ("coordination.k8s.io/v1", "Lease", b"\x0a\x09\x0a\x04lock\x1a\x01n\x12\x03\x0a\x01a"),
        ("policy/v1", "Eviction", b"\x0a\x03\x0a\x01p\x12\x05\x2a\x03All"),
        ("v1", "DeleteOptions", b"\x08\x07\x2a\x03All"),
    ];
    let (api_version, kind, raw) = mutator.rng.choice(samples).unwrap();
    messages::envelope(api_version, kind, raw.to_vec())
}
