//! Protobuf replies. The field numbers are those of apimachinery's `generated.proto` files.

use proptest::collection::vec;
use proptest::prelude::*;
use prost::Message;

use crate::generate;

#[derive(Clone, PartialEq, Message)]
struct Unknown {
    #[prost(message, required, tag = 1)]
    type_meta: TypeMeta,
    #[prost(bytes, required, tag = 2)]
    raw: Vec<u8>,
    #[prost(string, required, tag = 3)]
    content_encoding: String,
}

#[derive(Clone, PartialEq, Message)]
struct TypeMeta {
    #[prost(string, required, tag = 1)]
    api_version: String,
    #[prost(string, required, tag = 2)]
    kind: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Object {
    #[prost(message, required, tag = 1)]
    pub metadata: ObjectMeta,
    #[prost(bytes, required, tag = 2)]
    spec: Vec<u8>,
    #[prost(fixed64, required, tag = 300)]
    other: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct ObjectMeta {
    #[prost(string, required, tag = 1)]
    pub name: String,
    #[prost(string, optional, tag = 3)]
    pub namespace: Option<String>,
    #[prost(int64, required, tag = 7)]
    generation: i64,
}

#[derive(Clone, PartialEq, Message)]
struct ListMeta {
    #[prost(string, required, tag = 3)]
    next_page: String,
    #[prost(int64, optional, tag = 4)]
    remaining_item_count: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
struct List {
    #[prost(message, required, tag = 1)]
    metadata: ListMeta,
    #[prost(message, repeated, tag = 2)]
    items: Vec<Object>,
}

#[derive(Clone, PartialEq, Message)]
struct BetaMetadataList {
    #[prost(message, repeated, tag = 1)]
    items: Vec<Object>,
    #[prost(message, required, tag = 2)]
    metadata: ListMeta,
}

#[derive(Clone, PartialEq, Message)]
struct WatchEvent {
    #[prost(string, required, tag = 1)]
    event_type: String,
    /// A `RawExtension`, which is one field of bytes, as prost's own wrapper for them is.
    #[prost(message, required, tag = 2)]
    object: Vec<u8>,
}

impl Object {
    pub fn new(namespace: &str, name: &str, spec: Vec<u8>) -> Self {
        let metadata = ObjectMeta { name: name.into(), namespace: Some(namespace.into()), generation: -1 };
        Self { metadata, spec, other: 7 }
    }
}

pub fn envelope(api_version: &str, kind: &str, raw: Vec<u8>) -> Vec<u8> {
    let type_meta = TypeMeta { api_version: api_version.into(), kind: kind.into() };
    [b"k8s\0".into(), Unknown { type_meta, raw, content_encoding: String::new() }.encode_to_vec()].concat()
}

pub fn list(items: Vec<Object>, remaining_item_count: Option<i64>, is_beta: bool) -> Vec<u8> {
    let metadata = ListMeta { next_page: "eyJ2Ijo".into(), remaining_item_count };
    if is_beta {
        let raw = BetaMetadataList { items, metadata }.encode_to_vec();
        return envelope("meta.k8s.io/v1beta1", "PartialObjectMetadataList", raw);
    }
    envelope("v1", "PodList", List { metadata, items }.encode_to_vec())
}

pub fn event(event_type: &str, object: &Object) -> Vec<u8> {
    WatchEvent { event_type: event_type.into(), object: envelope("v1", "Pod", object.encode_to_vec()) }
        .encode_to_vec()
}

pub fn framed(event: &[u8]) -> Vec<u8> {
    [&(event.len() as u32).to_be_bytes(), event].concat()
}

pub fn object() -> impl Strategy<Value = Object> {
    let parts = (generate::namespace(), generate::name(), vec(any::<u8>(), 0..200), any::<bool>());
    parts.prop_map(|(namespace, name, spec, omits_empty)| {
        let mut object = Object::new(namespace, &name, spec);
        object.metadata.namespace.take_if(|namespace| omits_empty && namespace.is_empty());
        object
    })
}
