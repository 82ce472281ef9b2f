//! The filter on JSON and CBOR. Of a reply that an apiserver could send, it gives what "decode, filter" gives. A
//! reply that is cut off fails.

use ctrlmesh_wire::filter::ReplyKind;
use serde_json::Value;
use tungstenite::Message;

use crate::reference::{Reference, Unreadable, documents};
use crate::reply::{CBOR, JSON, Reply};
use crate::stream::{self, FuzzedReply, SHAPES};
use crate::write::{encode, style};
use crate::{Mutator, generate};

/// JSON lists, watches and WebSocket watches, against serde_json and tungstenite.
pub mod json {
    /// Checks one input, and panics if ctrlmesh gets it wrong.
    pub fn check(input: &[u8]) -> Option<()> {
        super::check(super::JSON, input)
    }

    /// Derives the next input from `input`.
    pub fn mutate(input: &[u8], mutator: &mut crate::Mutator) -> Vec<u8> {
        super::mutate(super::JSON, input, mutator)
    }
}

/// CBOR lists, watches and WebSocket watches, against ciborium and tungstenite.
pub mod cbor {
    /// Checks one input, and panics if ctrlmesh gets it wrong.
    pub fn check(input: &[u8]) -> Option<()> {
        super::check(super::CBOR, input)
    }

    /// Derives the next input from `input`.
    pub fn mutate(input: &[u8], mutator: &mut crate::Mutator) -> Vec<u8> {
        super::mutate(super::CBOR, input, mutator)
    }
}

fn check(content_type: &'static str, input: &[u8]) -> Option<()> {
    let stream = FuzzedReply::read(content_type, input)?;
    let (reply, outputs) = (stream.reply, stream.outputs());
    let sent = decode(reply, stream.body);
    let is_cut_off = sent == Err(Unreadable::CutOff);
    assert!(!is_cut_off || outputs.iter().all(Result::is_err), "a reply that was cut off has passed");

    // ciborium takes "undefined" for null. Kubernetes neither writes nor reads it.
    let may_be_undefined = |pair: &[u8]| pair[1] == 0xf7 && pair[0] != 0xd9;
    let (mut values, control) = sent.ok().filter(|_| !stream.body.windows(2).any(may_be_undefined))?;
    let mut reference = Reference::new(reply.strip_objects);
    match (reply.shape, values.as_mut_slice()) {
        (ReplyKind::List, [list]) => reference.list(list)?,
        (ReplyKind::List, _) => return None,
        _ => values = reference.events(values)?,
    }
    let expected = Ok((values, control));
    for output in outputs {
        assert_eq!(decode(reply, &output.expect("a sound reply was refused")), expected);
    }
    Some(())
}

/// The documents of a reply, and its control messages.
fn decode(reply: Reply, body: &[u8]) -> Result<(Vec<Value>, Vec<Message>), Unreadable> {
    if reply.shape != ReplyKind::WebSocket {
        return Ok((documents(reply.content_type, body)?, Vec::new()));
    }
    let start: &[u8] = if reply.content_type == JSON { b"{" } else { b"\xd9\xd9\xf7" };
    let event = |message: &Vec<u8>| {
        let [event] = documents(reply.content_type, message).ok()?.try_into().ok()?;
        message.starts_with(start).then_some(event)
    };
    let (messages, control) = stream::messages(body).ok_or(Unreadable::Malformed)?;
    Ok((messages.iter().map(event).collect::<Option<_>>().ok_or(Unreadable::Malformed)?, control))
}

fn mutate(content_type: &'static str, input: &[u8], mutator: &mut Mutator) -> Vec<u8> {
    let decoded =
        |stream: FuzzedReply<'_>| Some((input[0] as usize % 3, decode(stream.reply, stream.body).ok()?.0));
    let (shape, values) = match mutator.rng.u32(..64) {
        0 => (0, vec![mutator.sample(generate::list())]),
        1 => (mutator.rng.usize(1..3), mutator.sample(generate::events())),
        2..10 if let Some((shape, mut values)) = FuzzedReply::read(content_type, input).and_then(decoded) => {
            values.iter_mut().for_each(|value| mutate_value(value, mutator));
            (shape, values)
        }
        _ => return mutator.raw(input),
    };
    let style = mutator.sample(style());
    let parts = Vec::from_iter(values.iter().map(|value| encode(content_type, style, value)));
    let body =
        if SHAPES[shape] == ReplyKind::WebSocket { stream::frames(&parts, mutator) } else { parts.concat() };
    FuzzedReply::input(shape, &body, mutator)
}

/// Changes one key or value somewhere in `value`.
pub fn mutate_value(value: &mut Value, mutator: &mut Mutator) {
    let text =
        |old: &str, mutator: &mut Mutator| String::from_utf8_lossy(&mutator.raw(old.as_bytes())).into_owned();
    match value {
        Value::Object(map) if !map.is_empty() => {
            let key = mutator.rng.choice(map.keys()).unwrap().clone();
            match mutator.rng.u32(..12) {
                0 => drop(map.remove(&key)),
                1 => drop(map.insert(text(&key, mutator), map[&key].clone())),
                _ => mutate_value(&mut map[&key], mutator),
            }
        }
        Value::Array(values) if !values.is_empty() => {
            let at = mutator.rng.usize(..values.len());
            match mutator.rng.u32(..12) {
                0 => drop(values.remove(at)),
                1 => values.push(values[at].clone()),
                _ => mutate_value(&mut values[at], mutator),
            }
        }
        Value::String(old) if !mutator.one_in(8) => *old = text(old, mutator),
        _ => *value = mutator.sample(generate::value()),
    }
}
