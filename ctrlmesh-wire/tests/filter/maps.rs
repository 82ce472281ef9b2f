//! Filtering equals "decode, filter, encode" in JSON, CBOR and YAML.

use ctrlmesh_wire::filter::ReplyKind;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::Value;

use crate::reference::{Reference, documents};
use crate::write::{encode, style};
use crate::{CBOR, JSON, Reply, YAML, generate, seeded, websocket};

fn decode(content_type: &str, bytes: &[u8]) -> Vec<Value> {
    match content_type {
        YAML => vec![serde_saphyr::from_slice(bytes).unwrap()],
        _ => documents(content_type, bytes).unwrap(),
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
            let out = Reply { shape: ReplyKind::List, content_type, strip_objects }.run(&body, &sizes).unwrap();

            let mut reference = Reference::new(strip_objects);
            let mut expected = decode(content_type, &body);
            reference.list(&mut expected[0]).unwrap();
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
        let reply = Reply { shape: ReplyKind::Watch, content_type, strip_objects };
        let out = reply.run(&messages.concat(), &sizes).unwrap();

        let mut reference = Reference::new(strip_objects);
        let expected = reference.events(decode(content_type, &messages.concat())).unwrap();
        prop_assert_eq!(&decode(content_type, &out), &expected);
        prop_assert!(reference.renamed || out == spell(&expected).concat());

        let received = websocket::relay(reply, &messages, &fragments, &sizes);
        prop_assert_eq!((received.len(), received.concat()), (expected.len(), out));
    }
}
