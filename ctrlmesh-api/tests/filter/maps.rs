//! The property for JSON, CBOR and YAML.

use ciborium::Value as Cbor;
use ctrlmesh_api::filter::{ObjectRef, Shape, Verdict};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::Value;

use crate::write::{Style, style, yaml};
use crate::{CBOR, JSON, Reply, YAML, generate, judge, seeded, websocket};

pub fn encode(content_type: &str, style: Style, value: &Value) -> Vec<u8> {
    match content_type {
        JSON => (style.json(value) + "\n").into(),
        YAML => yaml(value).into(),
        _ => style.cbor(value),
    }
}

/// Every document in `bytes`.
fn decode(content_type: &str, mut bytes: &[u8]) -> Vec<Value> {
    match content_type {
        JSON => serde_json::Deserializer::from_slice(bytes).into_iter().map(Result::unwrap).collect(),
        YAML => vec![serde_saphyr::from_slice(bytes).unwrap()],
        _ => std::iter::from_fn(|| {
            (!bytes.is_empty()).then(|| from_cbor(ciborium::from_reader(&mut bytes).unwrap()))
        })
        .collect(),
    }
}

fn from_cbor(value: Cbor) -> Value {
    match value {
        Cbor::Tag(_, value) => from_cbor(*value),
        Cbor::Bytes(bytes) => String::from_utf8(bytes).unwrap().into(),
        Cbor::Array(values) => values.into_iter().map(from_cbor).collect(),
        Cbor::Map(members) => {
            let key = |key| from_cbor(key).as_str().unwrap().to_owned();
            members.into_iter().map(|(name, value)| (key(name), from_cbor(value))).collect()
        }
        scalar => scalar.deserialized().unwrap(),
    }
}

/// Filters decoded values.
struct Reference {
    strip_objects: bool,
    /// A new name is spelled in the filter's own way, so the bytes may differ.
    renamed: bool,
}

impl Reference {
    fn object(&mut self, object: &mut Value) -> bool {
        let text = |key| object["metadata"][key].as_str().unwrap_or_default();
        let verdict = judge(ObjectRef { namespace: text("namespace"), name: text("name") });
        if let Verdict::Rename(name) = &verdict {
            object["metadata"]["name"] = name.as_str().into();
            self.renamed = true;
        }
        verdict != Verdict::Drop
    }

    fn row(&mut self, row: &mut Value) -> bool {
        let kept = self.object(&mut row["object"]);
        if let Some(name) = row["object"]["metadata"].get("name") {
            row["cells"][0] = name.clone();
        }
        if self.strip_objects && row["object"]["metadata"].get("annotations").is_none() {
            row["object"] = Value::Null;
        }
        kept
    }

    fn list(&mut self, list: &mut Value) {
        list["metadata"].as_object_mut().unwrap().remove("remainingItemCount");
        if let Some(Value::Array(items)) = list.get_mut("items") {
            items.retain_mut(|item| self.object(item));
        }
        if let Some(Value::Array(rows)) = list.get_mut("rows") {
            rows.retain_mut(|row| self.row(row));
        }
    }

    fn events(&mut self, events: &mut Vec<Value>) {
        let is_table = |event: &Value| event["object"]["kind"] == "Table";
        let columns =
            events.iter().find(|it| is_table(it)).map(|it| it["object"]["columnDefinitions"].clone());
        events.retain_mut(|event| match is_table(event) {
            true => self.row(&mut event["object"]["rows"][0]),
            false => self.object(&mut event["object"]),
        });
        if let Some(first) = events.iter_mut().find(|it| is_table(it)) {
            first["object"]["columnDefinitions"] = columns.unwrap();
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_list_equals_decode_filter_encode(
        list in generate::list(),
        style in style(),
        sizes in generate::sizes(),
        strip_objects: bool,
    ) {
        for content_type in [JSON, CBOR, YAML] {
            let body = encode(content_type, style, &list);
            let out = Reply { shape: Shape::List, content_type, strip_objects }.run(&body, &sizes).unwrap();

            let mut reference = Reference { strip_objects, renamed: false };
            let mut expected = decode(content_type, &body);
            reference.list(&mut expected[0]);
            prop_assert_eq!(&decode(content_type, &out), &expected, "{}", content_type);
            // The filter always counts a CBOR list's items, even if the server did not.
            let respelled = reference.renamed || (content_type == CBOR && style.is_loose());
            prop_assert!(respelled || out == encode(content_type, style, &expected[0]), "{}", content_type);
        }
    }

    #[test]
    fn a_watch_equals_decode_filter_encode(
        events in generate::events(),
        content_type in select(&[JSON, CBOR][..]),
        style in style(),
        (sizes, fragments) in (generate::sizes(), generate::sizes()),
        strip_objects: bool,
    ) {
        let spell = |events: &[Value]| Vec::from_iter(events.iter().map(|it| encode(content_type, style, it)));
        let messages = spell(&events);
        let reply = Reply { shape: Shape::Watch, content_type, strip_objects };
        let out = reply.run(&messages.concat(), &sizes).unwrap();

        let mut reference = Reference { strip_objects, renamed: false };
        let mut expected = decode(content_type, &messages.concat());
        reference.events(&mut expected);
        prop_assert_eq!(&decode(content_type, &out), &expected);
        prop_assert!(reference.renamed || out == spell(&expected).concat());

        let received = websocket::relay(reply, &messages, &fragments, &sizes);
        prop_assert_eq!((received.len(), received.concat()), (expected.len(), out));
    }
}
