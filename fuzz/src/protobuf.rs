//! Protobuf lists, watches and WebSocket watches, against prost and tungstenite.
//!
//! Of a reply that an apiserver could send, the filter gives the bytes that "decode, filter, encode" gives.

use ctrlmesh_wire::filter::{FilterAction, ObjectRef, ReplyKind};
use proptest::collection::vec;
use proptest::prelude::any;

use crate::fields::{self, MAGIC, ProtobufField, ProtobufFields};
use crate::reply::{PROTOBUF, callback};
use crate::stream::{self, FuzzedReply};
use crate::{Mutator, generate, messages};

/// Checks one input, and panics if ctrlmesh gets it wrong.
pub fn check(input: &[u8]) -> Option<()> {
    let stream = FuzzedReply::read(PROTOBUF, input)?;
    let (shape, outputs) = (stream.reply.shape, stream.outputs());
    let sent = parts(shape, stream.body);
    let is_cut_off = shape == ReplyKind::Watch && sent.is_none();
    assert!(!is_cut_off || outputs.iter().all(Result::is_err), "a watch that was cut off has passed");

    let mut expected = Vec::new();
    for mut part in sent? {
        // In a WebSocket, the first byte tells the encoding.
        (shape != ReplyKind::WebSocket || part.starts_with(b"\x0a")).then_some(())?;
        if if shape == ReplyKind::List { list(&mut part)? } else { event(&mut part)? } {
            expected.push(part);
        }
    }
    for output in outputs {
        assert_eq!(parts(shape, &output.expect("a sound reply was refused")).as_ref(), Some(&expected));
    }
    Some(())
}

/// A list, or the events of a watch.
fn parts(shape: ReplyKind, mut body: &[u8]) -> Option<Vec<Vec<u8>>> {
    match shape {
        ReplyKind::List => Some(vec![body.to_vec()]),
        ReplyKind::WebSocket => Some(stream::messages(body)?.0),
        ReplyKind::Watch => {
            let mut events = Vec::new();
            while !body.is_empty() {
                let length = u32::from_be_bytes(body.split_off(..4)?.try_into().ok()?);
                events.push(body.split_off(..length as usize)?.to_vec());
            }
            Some(events)
        }
    }
}

/// Changes `message` by way of its fields, and says whether to keep it. Like all below, this gives `None` for what
/// no apiserver sends.
fn edit(message: &mut Vec<u8>, change: impl FnOnce(&mut ProtobufFields) -> Option<bool>) -> Option<bool> {
    let mut fields = ProtobufFields::canonical(message)?;
    let kept = change(&mut fields)?;
    *message = fields.encode();
    Some(kept)
}

fn edit_envelope(
    envelope: &mut Vec<u8>,
    change: impl FnOnce(&mut ProtobufFields) -> Option<bool>,
) -> Option<bool> {
    let mut unknown = envelope.strip_prefix(MAGIC)?.to_vec();
    let kept = edit(&mut unknown, change)?;
    *envelope = [MAGIC, &unknown].concat();
    Some(kept)
}

fn list(envelope: &mut Vec<u8>) -> Option<bool> {
    edit_envelope(envelope, |unknown| {
        let is_usual = unknown.0.is_sorted_by_key(|(number, _)| *number)
            && unknown.0.iter().all(|(_, field)| matches!(field, ProtobufField::Bytes(_)));
        let mut type_meta = ProtobufFields::decode(unknown.only(1).filter(|_| is_usual)?)?;
        let (api_version, kind) = (type_meta.only(1)?.clone(), type_meta.only(2)?.clone());
        let raw = unknown.only(2)?;
        match (&api_version[..], &kind[..]) {
            (_, b"Status") => Some(true),
            (b"meta.k8s.io/v1beta1", b"PartialObjectMetadataList") => edit(raw, |list| items(list, 2, 1)),
            _ => edit(raw, |list| items(list, 1, 2)).filter(|_| kind.ends_with(b"List")),
        }
    })
}

fn items(list: &mut ProtobufFields, metadata: u32, items: u32) -> Option<bool> {
    for (number, field) in std::mem::take(&mut list.0) {
        let ProtobufField::Bytes(mut payload) = field else { return None };
        let kept = match number {
            _ if number == items => object(&mut payload)?,
            _ if number == metadata => edit(&mut payload, |metadata| {
                metadata.0.retain(|(number, _)| *number != 4);
                Some(true)
            })?,
            _ => return None,
        };
        list.0.extend(kept.then_some((number, ProtobufField::Bytes(payload))));
    }
    Some(true)
}

fn event(event: &mut Vec<u8>) -> Option<bool> {
    edit(event, |event| {
        if matches!(&event.only(1)?[..], b"BOOKMARK" | b"ERROR") {
            return Some(true);
        }
        edit(event.only(2)?, |extension| {
            edit_envelope(extension.only(1)?, |unknown| object(unknown.only(2)?))
        })
    })
}

fn object(object: &mut Vec<u8>) -> Option<bool> {
    edit(object, |object| {
        edit(object.only(1)?, |metadata| {
            let namespace = if metadata.has(3) { metadata.only(3)?.clone() } else { Vec::new() };
            let name = metadata.only(1).filter(|name| !name.is_empty())?;
            let (namespace, text) = (str::from_utf8(&namespace).ok()?, str::from_utf8(name).ok()?);
            let verdict = callback(ObjectRef { namespace, name: text, details: None });
            if let FilterAction::Rename(new) = &verdict {
                *name = new.clone().into();
            }
            Some(verdict != FilterAction::Drop)
        })
    })
}

/// Derives the next input from `input`.
pub fn mutate(input: &[u8], mutator: &mut Mutator) -> Vec<u8> {
    let decoded =
        |stream: FuzzedReply<'_>| Some((input[0] as usize % 3, parts(stream.reply.shape, stream.body)?));
    let (shape, parts) = match mutator.rng.u32(..64) {
        0 => {
            let (items, remaining, is_beta) =
                mutator.sample((vec(messages::object(), 0..4), any::<Option<i64>>(), any::<bool>()));
            (0, vec![messages::list(items, remaining, is_beta)])
        }
        1 => {
            let events = mutator.sample(vec((generate::event_type(), messages::object()), 0..4));
            (mutator.rng.usize(1..3), events.iter().map(|(it, object)| messages::event(it, object)).collect())
        }
        2..32 if let Some((shape, mut parts)) = FuzzedReply::read(PROTOBUF, input).and_then(decoded) => {
            if let Some(part) = mutator.rng.choice(&mut parts) {
                *part = fields::mutate(part, mutator);
            }
            (shape, parts)
        }
        _ => return mutator.raw(input),
    };
    let body = match stream::SHAPES[shape] {
        ReplyKind::List => parts.concat(),
        ReplyKind::Watch => parts.iter().flat_map(|event| messages::framed(event)).collect(),
        ReplyKind::WebSocket => stream::frames(&parts, mutator),
    };
    FuzzedReply::input(shape, &body, mutator)
}
