//! Any protobuf message as a row of fields, read and written by prost.

use prost::encoding::{DecodeContext, WireType, bytes, decode_key, skip_field};

use crate::Mutator;

pub const MAGIC: &[u8] = b"k8s\0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProtobufField {
    /// A string or a message.
    Bytes(Vec<u8>),
    /// A number, as it was written with its key.
    Number(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProtobufFields(pub Vec<(u32, ProtobufField)>);

impl ProtobufFields {
    pub fn decode(mut message: &[u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !message.is_empty() {
            let (start, mut payload) = (message, Vec::new());
            let (number, wire_type) = decode_key(&mut message).ok()?;
            fields.push(match wire_type {
                // Kubernetes has no groups.
                WireType::StartGroup | WireType::EndGroup => return None,
                WireType::LengthDelimited => {
                    bytes::merge(wire_type, &mut payload, &mut message, DecodeContext::default()).ok()?;
                    (number, ProtobufField::Bytes(payload))
                }
                _ => {
                    skip_field(wire_type, number, &mut message, DecodeContext::default()).ok()?;
                    (number, ProtobufField::Number(start[..start.len() - message.len()].to_vec()))
                }
            });
        }
        Some(Self(fields))
    }

    /// Like [`Self::decode`], for a message that is spelled as an encoder would.
    pub fn canonical(message: &[u8]) -> Option<Self> {
        Self::decode(message).filter(|fields| fields.encode() == message)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (number, field) in &self.0 {
            match field {
                ProtobufField::Bytes(payload) => bytes::encode(*number, payload, &mut out),
                ProtobufField::Number(written) => out.extend(written),
            }
        }
        out
    }

    pub fn has(&self, number: u32) -> bool {
        self.0.iter().any(|(it, _)| *it == number)
    }

    /// The payload of a field that is there exactly once.
    pub fn only(&mut self, number: u32) -> Option<&mut Vec<u8>> {
        let mut found = self.0.iter_mut().filter(|(it, _)| *it == number);
        match (found.next()?, found.next()) {
            ((_, ProtobufField::Bytes(payload)), None) => Some(payload),
            _ => None,
        }
    }
}

/// `message`, or an envelope, with one change at any depth and every length around that put right.
pub fn mutate(message: &[u8], mutator: &mut Mutator) -> Vec<u8> {
    if let Some(envelope) = message.strip_prefix(MAGIC) {
        return [MAGIC, &mutate(envelope, mutator)].concat();
    }
    let Some(mut fields) = ProtobufFields::decode(message).filter(|it| !it.0.is_empty()) else {
        return mutator.raw(message);
    };
    let at = mutator.rng.usize(..fields.0.len());
    match (mutator.rng.u32(..16), &mut fields.0[at]) {
        (0, _) => drop(fields.0.remove(at)),
        (1, _) => fields.0.push(fields.0[at].clone()),
        (2, _) => mutator.rng.shuffle(&mut fields.0),
        (3.., (_, ProtobufField::Bytes(payload))) if !mutator.one_in(8) => {
            *payload = mutate(payload, mutator)
        }
        _ => return mutator.raw(message),
    }
    fields.encode()
}
