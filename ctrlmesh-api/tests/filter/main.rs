//! Holds the stream filter to "decode, filter, encode", with decoders that share no code with it.
#![cfg(test)]

mod bad_input;
mod cases;
mod generate;
mod maps;
mod protobuf;
mod websocket;
mod write;

use ctrlmesh_api::filter::{Filter, FilterError, Negotiated, ObjectRef, Shape, Verdict};
use proptest::test_runner::{Config, RngSeed};

const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
const CBOR: &str = "application/cbor";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x5eed), failure_persistence: None, ..Config::default() }
}

/// The shard of every test: all but the namespace `theirs`, with one renamed lock.
fn judge(object: ObjectRef<'_>) -> Verdict {
    match (object.namespace, object.name) {
        ("theirs", _) | ("", "theirs") => Verdict::Drop,
        (_, "lock---shard") => Verdict::Rename("lock".into()),
        (_, "short") => Verdict::Rename("long".repeat(40)),
        _ => Verdict::Keep,
    }
}

/// One kind of reply.
#[derive(Clone, Copy, Debug)]
struct Reply {
    shape: Shape,
    content_type: &'static str,
    strip_objects: bool,
}

impl Reply {
    fn new(shape: Shape, content_type: &'static str) -> Self {
        Self { shape, content_type, strip_objects: false }
    }

    fn filter(self) -> Filter {
        let content_type = Some(self.content_type).filter(|_| self.shape != Shape::WebSocket);
        let negotiated = Negotiated { strip_objects: self.strip_objects, ..Negotiated::default() };
        Filter::new(self.shape, content_type, &negotiated, Box::new(judge)).unwrap()
    }

    /// What the caller gets for `body`, which arrives in chunks of these sizes, over and over.
    fn run(self, body: &[u8], sizes: &[usize]) -> Result<Vec<u8>, FilterError> {
        let (mut filter, mut out) = (self.filter(), Vec::new());
        chunks(body, sizes).try_for_each(|chunk| filter.push(chunk, &mut out))?;
        let prefix = filter.finish(&mut out)?;
        assert!(filter.holds() || prefix.is_empty());
        Ok([prefix, out].concat())
    }
}

fn chunks<'a>(mut bytes: &'a [u8], sizes: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    sizes
        .iter()
        .cycle()
        .map_while(move |&size| bytes.split_off(..size.min(bytes.len())).filter(|it| !it.is_empty()))
}
