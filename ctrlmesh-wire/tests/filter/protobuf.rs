//! Filtering equals "decode, filter, encode" in protobuf.

use ctrlmesh_wire::filter::{FilterAction, ObjectRef, ReplyKind};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::messages::{Object, event, framed, list, object};
use crate::{PROTOBUF, Reply, callback, generate, seeded, websocket};

impl Object {
    fn filtered(mut self) -> Option<Self> {
        let namespace = self.metadata.namespace.as_deref().unwrap_or_default();
        match callback(ObjectRef { namespace, name: &self.metadata.name, details: None }) {
            FilterAction::Keep => {}
            FilterAction::Drop | FilterAction::ReadDetails => return None,
            FilterAction::Rename(name) => self.metadata.name = name,
        }
        Some(self)
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_list_equals_decode_filter_encode(
        items in vec(object(), 0..6),
        remaining: Option<i64>,
        is_beta: bool,
        sizes in generate::sizes(),
    ) {
        let out = Reply::new(ReplyKind::List, PROTOBUF).run(&list(items.clone(), remaining, is_beta), &sizes);
        let kept = items.into_iter().filter_map(Object::filtered).collect();
        prop_assert_eq!(out, Ok(list(kept, None, is_beta)));
    }

    #[test]
    fn a_watch_equals_decode_filter_encode(
        events in vec((generate::event_type(), object()), 0..6),
        (sizes, fragments) in (generate::sizes(), generate::sizes()),
    ) {
        let messages = Vec::from_iter(events.iter().map(|(event_type, object)| event(event_type, object)));
        let expected = Vec::from_iter(events.into_iter().filter_map(|(event_type, object)| match event_type {
            "BOOKMARK" | "ERROR" => Some(event(event_type, &object)),
            _ => Some(event(event_type, &object.filtered()?)),
        }));
        let stream = |events: &[Vec<u8>]| Vec::from_iter(events.iter().flat_map(|event| framed(event)));

        let reply = Reply::new(ReplyKind::Watch, PROTOBUF);
        prop_assert_eq!(reply.run(&stream(&messages), &sizes), Ok(stream(&expected)));
        prop_assert_eq!(websocket::relay(reply, &messages, &fragments, &sizes), expected);
    }
}
