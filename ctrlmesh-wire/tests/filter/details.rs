//! A callback that asks for them is given each object's UID and owner, however the reply is encoded and cut.

use std::sync::mpsc;

use ctrlmesh_wire::filter::{
    FilterAction, NegotiatedFormat, ObjectDetails, ObjectRef, ReplyFilter, ReplyKind,
};
use ctrlmesh_wire::owner::OwnerRef;
use ctrlmesh_wire::protobuf::write_field;
use serde_json::json;

use crate::messages::{envelope, framed};
use crate::write::{Style, encode};
use crate::{CBOR, JSON, PROTOBUF, YAML, chunks};

fn assert_read(shape: ReplyKind, content_type: &str, body: &[u8]) {
    let owner = OwnerRef {
        api_version: "apps/v1".into(),
        kind: "Deployment".into(),
        name: "web".into(),
        controller: Some(true),
    };
    let expected =
        ObjectDetails { uid: "u-1".into(), owner: Some(owner), is_deleted: shape == ReplyKind::Watch };
    for size in [1, 7, body.len()] {
        let (sender, received) = mpsc::channel();
        let callback = Box::new(move |object: ObjectRef<'_>| match object.details {
            None => FilterAction::ReadDetails,
            Some(details) => sender.send(details.clone()).map(|()| FilterAction::Keep).unwrap(),
        });
        let mut filter =
            ReplyFilter::new(shape, Some(content_type), &NegotiatedFormat::default(), callback).unwrap();
        let mut out = Vec::new();
        chunks(body, &[size]).for_each(|chunk| filter.push(chunk, &mut out).unwrap());
        filter.finish(&mut out).unwrap();
        assert_eq!(
            Vec::from_iter(received.try_iter()),
            std::slice::from_ref(&expected),
            "{shape:?} {content_type}"
        );
        assert!(out.windows(3).any(|it| it == b"u-1"), "{shape:?} {content_type}");
    }
}

#[test]
fn in_items_rows_and_events() {
    let owners = json!([
        {"apiVersion": "v1", "kind": "Secret", "name": "first", "controller": false},
        {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "controller": true},
    ]);
    let object =
        json!({"metadata": {"name": "a", "namespace": "shop", "ownerReferences": owners, "uid": "u-1"}});
    let table = json!({"kind": "Table", "metadata": {}, "rows": [{"cells": ["a"], "object": object}]});
    for content_type in [JSON, CBOR, YAML] {
        for list in [&json!({"kind": "List", "metadata": {}, "items": [object]}), &table] {
            assert_read(ReplyKind::List, content_type, &encode(content_type, Style::default(), list));
        }
    }
    for (content_type, object) in [(JSON, &object), (JSON, &table), (CBOR, &object)] {
        let event = json!({"type": "DELETED", "object": object});
        assert_read(ReplyKind::Watch, content_type, &encode(content_type, Style::default(), &event));
    }
}

#[test]
fn in_protobuf() {
    let message = |fields: &[(u64, &[u8])]| {
        let mut out = Vec::new();
        fields.iter().for_each(|(number, payload)| write_field(*number, payload, &mut out));
        out
    };
    let controller =
        [&message(&[(1, b"Deployment"), (3, b"web"), (5, b"apps/v1")]), &b"\x30\x01"[..]].concat();
    let first = message(&[(3, b"first")]);
    let object =
        message(&[(1, &message(&[(1, b"a"), (3, b"shop"), (5, b"u-1"), (13, &first), (13, &controller)]))]);
    assert_read(ReplyKind::List, PROTOBUF, &envelope("v1", "PodList", message(&[(1, b""), (2, &object)])));
    let event = message(&[(1, b"DELETED"), (2, &message(&[(1, &envelope("v1", "Pod", object))]))]);
    assert_read(ReplyKind::Watch, PROTOBUF, &framed(&event));
}
