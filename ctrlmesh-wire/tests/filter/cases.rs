//! Particular replies, and when the filter writes each part of them.

use std::sync::mpsc;

use ctrlmesh_wire::filter::{FilterError, NegotiatedFormat, ObjectRef, ReplyFilter, ReplyKind};

use crate::bad_input::samples;
use crate::{CBOR, JSON, PROTOBUF, Reply, YAML, callback, messages};

#[test]
fn an_event_is_written_whole_as_soon_as_it_is_here() {
    for (reply, events) in samples().into_iter().filter(|(reply, _)| reply.shape != ReplyKind::List) {
        let (mut filter, mut out) = (reply.filter(), Vec::new());
        let kept = &events[1];
        // A JSON event is whole before its newline comes.
        let is_line = (reply.shape, reply.content_type) == (ReplyKind::Watch, JSON);
        let (most, last) = kept.split_at(kept.len() - 1 - usize::from(is_line));
        filter.push(&[&events[0], most].concat(), &mut out).unwrap();
        assert_eq!(out, b"", "{reply:?}");
        filter.push(&last[..1], &mut out).unwrap();
        assert_eq!(&out, kept, "{reply:?}");
    }
}

#[test]
fn the_callback_sees_each_object_once_wherever_it_is_split() {
    for (reply, parts) in samples() {
        let body = parts.concat();
        for cut in 0..body.len() {
            let (sender, asked) = mpsc::channel();
            let counting = Box::new(move |object: ObjectRef<'_>| {
                sender.send(format!("{}/{}", object.namespace, object.name)).unwrap();
                callback(object)
            });
            let mut filter = ReplyFilter::new(
                reply.shape,
                Some(reply.content_type),
                &NegotiatedFormat::default(),
                counting,
            )
            .unwrap();
            filter.push(&body[..cut], &mut Vec::new()).unwrap();
            filter.push(&body[cut..], &mut Vec::new()).unwrap();
            assert_eq!(Vec::from_iter(asked.try_iter()), ["theirs/a", "mine/b"], "{reply:?} at {cut}");
        }
    }
}

#[test]
fn only_a_json_list_streams() {
    for (reply, _) in samples() {
        assert_eq!(
            reply.filter().must_buffer_output(),
            reply.shape == ReplyKind::List && reply.content_type != JSON,
            "{reply:?}"
        );
    }
}

#[test]
fn an_unknown_type_is_refused() {
    for (shape, content_type) in
        [(ReplyKind::List, Some("text/html")), (ReplyKind::List, None), (ReplyKind::Watch, Some(YAML))]
    {
        let refused =
            ReplyFilter::new(shape, content_type, &NegotiatedFormat::default(), Box::new(callback)).err();
        assert_eq!(refused, Some(FilterError::Unsupported(content_type.unwrap_or_default().into())));
    }
}

#[test]
fn a_protobuf_status_passes() {
    let status = messages::envelope("v1", "Status", b"\x0a\x00\x12\x07Failure\x30\x9a\x03".into());
    assert_eq!(Reply::new(ReplyKind::List, PROTOBUF).run(&status, &[3]), Ok(status));
}

#[test]
fn a_cbor_count_may_shrink_to_a_shorter_head() {
    let item = |namespace: &[u8]| [b"\xa1\x48metadata\xa2\x44name\x41a\x49namespace\x46", namespace].concat();
    let list = |head: &[u8], items: Vec<u8>| [b"\xd9\xd9\xf7\xa1\x45items", head, &items].concat();
    let body = list(b"\x99\x01\x2c", [item(b"theirs"), item(b"mine-1")].concat().repeat(150));
    let expected = list(b"\x98\x96", item(b"mine-1").repeat(150));
    assert_eq!(Reply::new(ReplyKind::List, CBOR).run(&body, &[100]), Ok(expected));
}

#[test]
fn yaml_strings_never_hide_or_fake_an_item() {
    let theirs = "- metadata:\n    name: a\n    namespace: theirs\n";
    for last_field in [
        "|+\n    x\n\n    - metadata:\n        name: b\n\n\n",
        "|\n    x\n    y\u{2028}",
        "|-\n    x\u{2029}    - y\n",
        "'x\u{2028}'\n",
        "\"a long line\n    - folded \\x01 é\"\n",
    ] {
        let mine = format!("- metadata:\n    name: \"y\"\n    namespace: mine\n  z: {last_field}");
        let list =
            |items: &str| format!("apiVersion: v1\nitems:\n{items}kind: List\nmetadata:\n  continue: \"\"\n");
        let body = list(&[&mine, theirs, &mine].concat());
        for size in [1, 1000] {
            let out = Reply::new(ReplyKind::List, YAML).run(body.as_bytes(), &[size]).unwrap();
            assert_eq!(String::from_utf8(out).unwrap(), list(&mine.repeat(2)));
        }
    }
}

#[test]
fn a_yaml_array_ends_before_the_next_key_of_its_map() {
    let list = |count| format!("items: []\nkind: List\nmetadata:\n{count}  resourceVersion: \"9\"\n");
    let body = list("  remainingItemCount:\n  - a: 1\n    b: 2\n  - 3\n");
    assert_eq!(Reply::new(ReplyKind::List, YAML).run(body.as_bytes(), &[7]), Ok(list("").into()));
}
