//! Turns a reply in any encoding into JSON values, with decoders that share no code with the agent.

use anyhow::{Context, bail};
use ciborium::Value as Cbor;
use ctrlmesh_tests::{Result, Value, json};
use prost::Message;

use super::{CBOR, JSON, PROTOBUF, YAML};

/// A list or a Table, as `accept` asks for it.
pub fn list(accept: &str, body: &[u8]) -> Result<Value> {
    Ok(match encoding(accept) {
        YAML => serde_saphyr::from_slice(body)?,
        PROTOBUF => protobuf_list(body)?,
        _ => event(accept, body)?,
    })
}

/// One event, with nothing before or after it.
pub fn event(accept: &str, mut message: &[u8]) -> Result<Value> {
    match encoding(accept) {
        JSON => Ok(serde_json::from_slice(message)?),
        CBOR => {
            let value = from_cbor(ciborium::from_reader(&mut message)?)?;
            anyhow::ensure!(message.is_empty(), "there are bytes after the CBOR value");
            Ok(value)
        }
        PROTOBUF => {
            let FirstTwoFields { first: event_type, second: extension } = FirstTwoFields::decode(message)?;
            let object =
                protobuf_object(&open(&FirstTwoFields::decode(&*extension.concat())?.first.concat())?.1)?;
            Ok(json!({"type": String::from_utf8(event_type.concat())?, "object": object}))
        }
        other => bail!("there is no watch in {other}"),
    }
}

/// Takes the first event off a watch's bytes, if it is all there.
pub fn split_event(accept: &str, unread: &mut Vec<u8>) -> Option<Vec<u8>> {
    let (start, end) = match encoding(accept) {
        JSON => (0, unread.iter().position(|&byte| byte == b'\n')? + 1),
        CBOR => {
            let mut rest = unread.as_slice();
            ciborium::from_reader::<Cbor, _>(&mut rest).ok()?;
            (0, unread.len() - rest.len())
        }
        _ => (4, 4 + u32::from_be_bytes(*unread.first_chunk()?) as usize),
    };
    (end <= unread.len()).then(|| unread.drain(..end).skip(start).collect())
}

fn encoding(accept: &str) -> &str {
    accept.split(';').next().unwrap_or_default()
}

fn from_cbor(value: Cbor) -> Result<Value> {
    let member =
        |(key, value): (Cbor, _)| Ok((serde_json::from_value::<String>(from_cbor(key)?)?, from_cbor(value)?));
    match value {
        Cbor::Tag(_, value) => from_cbor(*value),
        Cbor::Bytes(bytes) => Ok(String::from_utf8(bytes)?.into()),
        Cbor::Array(values) => values.into_iter().map(from_cbor).collect(),
        Cbor::Map(members) => members.into_iter().map(member).collect(),
        scalar => Ok(scalar.deserialized()?),
    }
}

/// Fields 1 and 2, which are all that matter of an envelope, a list, an event or an object.
#[derive(Message)]
struct FirstTwoFields {
    #[prost(bytes, repeated, tag = 1)]
    first: Vec<Vec<u8>>,
    #[prost(bytes, repeated, tag = 2)]
    second: Vec<Vec<u8>>,
}

#[derive(Message)]
struct ListMeta {
    #[prost(string, tag = 2)]
    resource_version: String,
    #[prost(string, tag = 3)]
    next_page: String,
    #[prost(int64, optional, tag = 4)]
    remaining_item_count: Option<i64>,
}

/// An envelope's `apiVersion/kind` and its message.
fn open(envelope: &[u8]) -> Result<(String, Vec<u8>)> {
    let unknown = FirstTwoFields::decode(envelope.strip_prefix(b"k8s\0").context("no protobuf prefix")?)?;
    let FirstTwoFields { first: api_version, second: kind } =
        FirstTwoFields::decode(&*unknown.first.concat())?;
    Ok((String::from_utf8([api_version.concat(), kind.concat()].join(&b'/'))?, unknown.second.concat()))
}

/// An object's name, and all of its bytes.
fn protobuf_object(object: &[u8]) -> Result<Value> {
    let name = FirstTwoFields::decode(&*FirstTwoFields::decode(object)?.first.concat())?.first.concat();
    Ok(json!({"metadata": {"name": String::from_utf8(name)?}, "bytes": object.escape_ascii().to_string()}))
}

fn protobuf_list(body: &[u8]) -> Result<Value> {
    let (kind, list) = open(body)?;
    let FirstTwoFields { first, second } = FirstTwoFields::decode(&*list)?;
    let (metadata, items) =
        if kind.starts_with("meta.k8s.io/v1beta1/") { (second, first) } else { (first, second) };
    let ListMeta { resource_version, next_page, remaining_item_count } =
        ListMeta::decode(&*metadata.concat())?;
    let mut metadata = json!({"resourceVersion": resource_version, "continue": next_page});
    if let Some(count) = remaining_item_count {
        metadata["remainingItemCount"] = count.into();
    }
    let items: Result<Value> = items.iter().map(|item| protobuf_object(item)).collect();
    Ok(json!({"kind": kind, "metadata": metadata, "items": items?}))
}
