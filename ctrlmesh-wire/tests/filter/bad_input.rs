//! Replies that are cut off, nameless, too large or plain garbage.

use ctrlmesh_wire::filter::FilterError::{Malformed, TooDeep, TooLarge, Truncated, Unnamed};
use ctrlmesh_wire::filter::{MAX_DEPTH, MAX_OBJECT_BYTES, ReplyKind};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::messages::{self, Object};
use crate::write::{self, Style};
use crate::{CBOR, JSON, PROTOBUF, Reply, YAML, generate, seeded, websocket};

fn object(namespace: &str, name: &str, spec: &str) -> Value {
    json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

/// Every form of a reply with these objects: a list in one part, or a watch with a part for each event.
fn forms(objects: &[(&str, &str, &str)]) -> Vec<(Reply, Vec<Vec<u8>>)> {
    let values = Vec::from_iter(objects.iter().map(|(namespace, name, spec)| object(namespace, name, spec)));
    let encoded = objects.iter().map(|&(namespace, name, spec)| Object::new(namespace, name, spec.into()));
    let list =
        json!({"kind": "PodList", "metadata": {"remainingItemCount": 1, "continue": "x"}, "items": values});
    let mut forms = Vec::new();
    for content_type in [JSON, CBOR, YAML, PROTOBUF] {
        let encode = |value: &Value| write::encode(content_type, Style::default(), value);
        let (list, events): (_, Vec<_>) = match content_type {
            PROTOBUF => (
                messages::list(encoded.clone().collect(), Some(1), false),
                encoded.clone().map(|it| messages::event("ADDED", &it)).collect(),
            ),
            _ => (
                encode(&list),
                values.iter().map(|it| encode(&json!({"type": "ADDED", "object": it}))).collect(),
            ),
        };
        forms.push((Reply::new(ReplyKind::List, content_type), vec![list]));
        if content_type != YAML {
            let frame = if content_type == PROTOBUF { messages::framed } else { <[u8]>::to_vec };
            forms.push((
                Reply::new(ReplyKind::Watch, content_type),
                events.iter().map(|it| frame(it)).collect(),
            ));
            let frames = events.iter().map(|it| websocket::binary(it));
            forms.push((Reply::new(ReplyKind::WebSocket, content_type), frames.collect()));
        }
    }
    forms
}

/// Every form of a reply with a dropped object and then a kept one.
pub fn samples() -> Vec<(Reply, Vec<Vec<u8>>)> {
    forms(&[("theirs", "a", "}]"), ("mine", "b", "\"\\")])
}

#[test]
fn a_list_that_is_cut_off_is_an_error_and_never_a_shorter_list() {
    for (reply, parts) in samples().into_iter().filter(|(reply, _)| reply.shape == ReplyKind::List) {
        let body = &parts[0];
        for cut in 0..body.len() {
            let (mut filter, mut out) = (reply.filter(), Vec::new());
            filter.push(&body[..cut], &mut out).unwrap();
            // These cuts leave every item: they take an empty field, a newline or a count.
            let harmless = match reply.content_type {
                PROTOBUF => body[cut..] == *b"\x1a\x00",
                JSON => body[cut..] == *b"\n",
                YAML => body[cut..] == *b"  remainingItemCount: 1\n",
                _ => false,
            };
            if !harmless {
                assert_eq!(filter.finish(&mut out), Err(Truncated), "{reply:?} at {cut}");
                assert!(
                    filter.must_buffer_output() || serde_json::from_slice::<Value>(&out).is_err(),
                    "at {cut}"
                );
            }
        }
    }
}

#[test]
fn a_watch_that_is_cut_off_inside_an_event_is_an_error() {
    for (reply, events) in samples().into_iter().filter(|(reply, _)| reply.shape != ReplyKind::List) {
        for event in &events {
            let newline = usize::from((reply.shape, reply.content_type) == (ReplyKind::Watch, JSON));
            for cut in 1..event.len() - newline {
                let (mut filter, mut out) = (reply.filter(), Vec::new());
                filter.push(&event[..cut], &mut out).unwrap();
                assert_eq!((filter.finish(&mut out), out), (Err(Truncated), vec![]), "{reply:?} at {cut}");
            }
        }
    }
}

#[test]
fn a_nameless_object_fails_the_reply_for_good() {
    for (reply, parts) in forms(&[("mine", "", "")]) {
        let (mut filter, mut out) = (reply.filter(), Vec::new());
        assert_eq!(filter.push(&parts[0], &mut out), Err(Unnamed), "{reply:?}");
        assert_eq!(filter.push(b"", &mut out), Err(Unnamed));
        assert_eq!(filter.finish(&mut out), Err(Unnamed));
        assert!(!out.windows(4).any(|it| it == b"mine"), "{reply:?}");
    }
}

#[test]
fn what_has_no_readable_name_does_not_get_through() {
    let secret = r#"{"kind":"Secret","metadata":{"name":"a","namespace":"theirs"}}"#;
    for (shape, body) in [
        (ReplyKind::List, secret.to_owned()),
        (ReplyKind::List, format!("[{secret}]")),
        (ReplyKind::List, format!(r#"{{"kind":"List","Items":[{secret}]}}"#)),
        (ReplyKind::List, format!(r#"{{"items":{secret}}}"#)),
        (ReplyKind::List, format!(r#"{{"items":[[{secret}]]}}"#)),
        (ReplyKind::List, r#"{"items":[{"metadata":{"name":"a","namespace":["theirs"]}}]}"#.to_owned()),
        (ReplyKind::List, r#"{"rows":[{"cells":["theirs"],"object":null}]}"#.to_owned()),
        (ReplyKind::Watch, secret.to_owned()),
        (ReplyKind::Watch, format!(r#"{{"object":{secret}}}"#)),
        (ReplyKind::Watch, r#"{"type":"ADDED","object":{"rows":[{"cells":["theirs"]}]}}"#.to_owned()),
    ] {
        let (mut filter, mut out) = (Reply::new(shape, JSON).filter(), Vec::new());
        let error = filter.push(body.as_bytes(), &mut out).unwrap_err();
        assert!(matches!(error, Unnamed | Malformed(_)), "{body}");
        assert!(!format!("{error} {}", out.escape_ascii()).contains("theirs"), "{body}");
    }
}

#[test]
fn websocket_frames_that_could_hide_an_object_are_refused() {
    let two_events = websocket::binary(br#"{"type":"ERROR","object":{}}{"type":"ADDED"}"#);
    let (compressed, masked, stray, nested) = (b"\xc1\x00", b"\x81\x80", b"\x80\x00", b"\x01\x00\x81\x00");
    for frames in [&two_events[..], compressed, masked, stray, nested, b"\x89\x7e\x01\x00", b"\x83\x00"] {
        assert!(
            matches!(Reply::new(ReplyKind::WebSocket, JSON).run(frames, &[9]), Err(Malformed(_))),
            "{frames:?}"
        );
    }
}

/// `bytes` with `new` in place of the first `old`.
fn replaced(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let at = bytes.windows(old.len()).position(|it| it == old).unwrap();
    [&bytes[..at], new, &bytes[at + old.len()..]].concat()
}

/// Every form of a reply with one object, whose `spec` is made by `spec` in the form's encoding.
fn forms_with(spec: impl Fn(&str) -> Option<Vec<u8>>) -> impl Iterator<Item = (Reply, Vec<u8>)> {
    let mut last_event = Vec::new();
    forms(&[("mine", "a", "SPEC")]).into_iter().filter_map(move |(reply, parts)| {
        let spec = spec(reply.content_type)?;
        let body = match (reply.shape, reply.content_type) {
            (ReplyKind::WebSocket, _) => websocket::binary(&last_event),
            (ReplyKind::List, PROTOBUF) => messages::list(vec![Object::new("mine", "a", spec)], None, false),
            (_, PROTOBUF) => {
                last_event = messages::event("ADDED", &Object::new("mine", "a", spec));
                messages::framed(&last_event)
            }
            (_, content_type) => {
                let old: &[u8] = match content_type {
                    JSON => b"\"SPEC\"",
                    CBOR => b"\x44SPEC",
                    _ => b"SPEC",
                };
                last_event = replaced(&parts[0], old, &spec);
                last_event.clone()
            }
        };
        Some((reply, body))
    })
}

#[test]
fn an_object_may_be_32_mib_and_no_more() {
    for (size, expected) in [(MAX_OBJECT_BYTES - 128, Ok(true)), (MAX_OBJECT_BYTES, Err(TooLarge))] {
        let text = vec![b'x'; size];
        let spec = |content_type: &str| match content_type {
            CBOR => Some([&[0x5a][..], &(size as u32).to_be_bytes(), &text].concat()),
            _ => Some([b"\"", &text[..], b"\""].concat()),
        };
        for (reply, body) in forms_with(spec) {
            assert_eq!(reply.run(&body, &[1 << 20]).map(|out| out.len() > size), expected, "{reply:?}");
        }
    }
}

#[test]
fn an_object_may_nest_10_000_deep_and_no_more() {
    // The object itself is the first level.
    for (arrays, expected) in [(MAX_DEPTH - 1, Ok(true)), (MAX_DEPTH, Err(TooDeep))] {
        let spec = |content_type: &str| match content_type {
            JSON => Some([b"[".repeat(arrays), b"]".repeat(arrays)].concat()),
            CBOR => Some([vec![0x81; arrays], vec![0]].concat()),
            _ => None,
        };
        for (reply, body) in forms_with(spec) {
            assert_eq!(reply.run(&body, &[1000]).map(|out| out.len() > arrays), expected, "{reply:?}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn damage_never_panics_or_hangs(
        (reply, parts) in select(samples()),
        damage in vec((any::<Index>(), 0..3usize, vec(prop_oneof![any::<u8>(), select(&b"\"\\{}[],:- \n\xff"[..])], 0..3)), 1..4),
        noise in vec(any::<u8>(), 0..40),
        sizes in generate::sizes(),
    ) {
        let mut body = parts.concat();
        for (at, removed, added) in damage {
            let at = at.index(body.len());
            body.splice(at..body.len().min(at + removed), added);
        }
        for body in [body, noise] {
            let (whole, in_pieces) = (reply.run(&body, &[usize::MAX]), reply.run(&body, &sizes));
            // An object that is dropped by its first bytes is not read any further.
            prop_assert!(whole.is_err() || whole == in_pieces);
        }
    }
}
