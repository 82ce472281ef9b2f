//! Runs the filter on one reply.

use ctrlmesh_wire::filter::{FilterAction, FilterError, NegotiatedFormat, ObjectRef, ReplyFilter, ReplyKind};

pub const JSON: &str = "application/json";
pub const YAML: &str = "application/yaml";
pub const CBOR: &str = "application/cbor";
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// The callback of every test: it drops the namespace `theirs`, and renames two objects.
pub fn callback(object: ObjectRef<'_>) -> FilterAction {
    match (object.namespace, object.name) {
        ("theirs", _) | ("", "theirs") => FilterAction::Drop,
        (_, "lock---shard") => FilterAction::Rename("lock".into()),
        (_, "short") => FilterAction::Rename("long".repeat(40)),
        _ => FilterAction::Keep,
    }
}

/// One kind of reply.
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub shape: ReplyKind,
    pub content_type: &'static str,
    pub strip_objects: bool,
}

impl Reply {
    pub fn new(shape: ReplyKind, content_type: &'static str) -> Self {
        Self { shape, content_type, strip_objects: false }
    }

    pub fn filter(self) -> ReplyFilter {
        let content_type = Some(self.content_type).filter(|_| self.shape != ReplyKind::WebSocket);
        let negotiated =
            NegotiatedFormat { strip_objects: self.strip_objects, ..NegotiatedFormat::default() };
        ReplyFilter::new(self.shape, content_type, &negotiated, Box::new(callback)).unwrap()
    }

    /// What the caller gets for `body`, which arrives in chunks of these sizes, over and over.
    pub fn run(self, body: &[u8], sizes: &[usize]) -> Result<Vec<u8>, FilterError> {
        let (mut filter, mut out) = (self.filter(), Vec::new());
        chunks(body, sizes).try_for_each(|chunk| filter.push(chunk, &mut out))?;
        let prefix = filter.finish(&mut out)?;
        assert!(filter.must_buffer_output() || prefix.is_empty());
        Ok([prefix, out].concat())
    }
}

pub fn chunks<'a>(mut bytes: &'a [u8], sizes: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    sizes
        .iter()
        .cycle()
        .map_while(move |&size| bytes.split_off(..size.min(bytes.len())).filter(|it| !it.is_empty()))
}
