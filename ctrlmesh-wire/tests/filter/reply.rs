//! Runs the filter on one reply.

use ctrlmesh_wire::filter::{Filter, FilterError, Negotiated, ObjectRef, Shape, Verdict};

pub const JSON: &str = "application/json";
pub const YAML: &str = "application/yaml";
pub const CBOR: &str = "application/cbor";
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// The callback of every test: it drops the namespace `theirs`, and renames two objects.
pub fn judge(object: ObjectRef<'_>) -> Verdict {
    match (object.namespace, object.name) {
        ("theirs", _) | ("", "theirs") => Verdict::Drop,
        (_, "lock---shard") => Verdict::Rename("lock".into()),
        (_, "short") => Verdict::Rename("long".repeat(40)),
        _ => Verdict::Keep,
    }
}

/// One kind of reply.
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub shape: Shape,
    pub content_type: &'static str,
    pub strip_objects: bool,
}

impl Reply {
    pub fn new(shape: Shape, content_type: &'static str) -> Self {
        Self { shape, content_type, strip_objects: false }
    }

    pub fn filter(self) -> Filter {
        let content_type = Some(self.content_type).filter(|_| self.shape != Shape::WebSocket);
        let negotiated = Negotiated { strip_objects: self.strip_objects, ..Negotiated::default() };
        Filter::new(self.shape, content_type, &negotiated, Box::new(judge)).unwrap()
    }

    /// What the caller gets for `body`, which arrives in chunks of these sizes, over and over.
    pub fn run(self, body: &[u8], sizes: &[usize]) -> Result<Vec<u8>, FilterError> {
        let (mut filter, mut out) = (self.filter(), Vec::new());
        chunks(body, sizes).try_for_each(|chunk| filter.push(chunk, &mut out))?;
        let prefix = filter.finish(&mut out)?;
        assert!(filter.holds() || prefix.is_empty());
        Ok([prefix, out].concat())
    }
}

pub fn chunks<'a>(mut bytes: &'a [u8], sizes: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    sizes
        .iter()
        .cycle()
        .map_while(move |&size| bytes.split_off(..size.min(bytes.len())).filter(|it| !it.is_empty()))
}
