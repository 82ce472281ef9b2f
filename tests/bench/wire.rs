//! Lists in the apiserver's two encodings, read by decoders that share nothing with the agent's filter.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use prost::Message;
use serde::Deserialize;

const PROTOBUF_MAGIC: &[u8] = b"k8s\0";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Encoding {
    Json,
    Protobuf,
}

/// Which object an item is.
#[derive(PartialEq, Deserialize, Message)]
pub struct ObjectIdentity {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(string, tag = "5")]
    #[serde(default)]
    pub uid: String,
}

#[derive(Deserialize, Message)]
struct ListItem {
    #[prost(message, required, tag = "1")]
    metadata: ObjectIdentity,
}

#[derive(Deserialize, Message)]
struct DecodedList {
    #[prost(message, repeated, tag = "2")]
    items: Vec<ListItem>,
}

/// A protobuf list with its items left encoded.
#[derive(Message)]
struct OpaqueList {
    #[prost(bytes = "bytes", tag = "1")]
    metadata: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    items: Vec<Bytes>,
}

/// `runtime.Unknown`, which wraps every protobuf reply.
#[derive(Message)]
struct ProtobufEnvelope {
    #[prost(bytes = "bytes", tag = "1")]
    type_meta: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
    #[prost(string, required, tag = "3")]
    content_encoding: String,
    #[prost(string, required, tag = "4")]
    content_type: String,
}

impl Encoding {
    pub const BOTH: [Self; 2] = [Self::Json, Self::Protobuf];

    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Protobuf => "protobuf",
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }

    /// The objects in a list, in order.
    pub fn identities(self, list: &Bytes) -> Result<Vec<ObjectIdentity>> {
        let list = match self {
            Self::Json => serde_json::from_slice(list)?,
            Self::Protobuf => DecodedList::decode(ProtobufEnvelope::open(list)?.raw)?,
        };
        Ok(list.items.into_iter().map(|item| item.metadata).collect())
    }

    /// The same list, with its items repeated until they fill `size` bytes.
    pub fn inflate(self, list: &Bytes, size: usize) -> Result<Bytes> {
        match self {
            Self::Json => {
                let list = str::from_utf8(list)?.trim_end().strip_suffix("]}");
                let parts = list.and_then(|list| list.split_once(r#""items":["#));
                let (head, items) = parts.context("the list does not end with its items")?;
                ensure!(!items.is_empty(), "the list is empty");
                let items = vec![items; size.div_ceil(items.len())].join(",");
                Ok(format!("{head}\"items\":[{items}]}}\n").into())
            }
            Self::Protobuf => {
                let envelope = ProtobufEnvelope::open(list)?;
                let OpaqueList { metadata, items } = OpaqueList::decode(envelope.raw.clone())?;
                ensure!(!items.is_empty(), "the list is empty");
                let times = size.div_ceil(items.iter().map(Bytes::len).sum());
                let raw = OpaqueList { metadata, items: vec![items; times].concat() }.encode_to_vec().into();
                let mut inflated = PROTOBUF_MAGIC.to_vec();
                ProtobufEnvelope { raw, ..envelope }.encode(&mut inflated)?;
                Ok(inflated.into())
            }
        }
    }
}

impl ProtobufEnvelope {
    fn open(reply: &Bytes) -> Result<Self> {
        ensure!(reply.starts_with(PROTOBUF_MAGIC), "the reply is not Kubernetes protobuf");
        Ok(Self::decode(reply.slice(PROTOBUF_MAGIC.len()..))?)
    }
}
