use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::encoding::Encoding::{self, Cbor, Json, Protobuf, Yaml};

/// A Lease in its envelope. `metadata` is that message's fields.
fn lease(metadata: &[u8]) -> Vec<u8> {
    let size = metadata.len() as u8;
    [b"k8s\0\x0a\x07\x12\x05Lease\x12", &[size + 8, 0x0a, size][..], metadata, b"\x12\x04lock\x1a\x00"]
        .concat()
}

/// Bodies whose name is `lock`, each with what it becomes as `lock---a`.
fn renames() -> Vec<(Encoding, Vec<u8>, Vec<u8>)> {
    let json = |encoding, text: &str| {
        (encoding, text.replace('@', "lock").into(), text.replace('@', "lock---a").into())
    };
    vec![
        json(
            Json,
            r#" { "spec": {"name":"lock", "n": 1.0e0}, "metadata" : {"labels":{"name":"lock"}, "name": "@"} } "#,
        ),
        json(Json, r#"{"m\u0065tadata":{"Name":"x","name":"@"},"\ud800":0}"#),
        json(Json, r#"{"metadata":{"name":"x","name":"@"},"metadata":null}"#),
        json(Yaml, r#"{"metadata": {"name": "@"}}"#),
        (Json, br#"{"metadata":{"name":"l\u006fck"}}"#.into(), br#"{"metadata":{"name":"lock---a"}}"#.into()),
        (Protobuf, lease(b"\x0a\x01x\x0a\x04lock"), lease(b"\x0a\x01x\x0a\x08lock---a")),
        (Protobuf, lease(b"\x0a\x04lock\x1a\x04lock"), lease(b"\x0a\x08lock---a\x1a\x04lock")),
        (
            Cbor,
            b"\xd9\xd9\xf7\xa2\x44name\x44lock\x48metadata\xa1\x44name\x44lock".into(),
            b"\xd9\xd9\xf7\xa2\x44name\x44lock\x48metadata\xa1\x44name\x48lock---a".into(),
        ),
        (
            Cbor,
            b"\xbf\x68metadata\xbf\x64name\x7f\x62lo\x62ck\xff\xff\xff".into(),
            b"\xbf\x68metadata\xbf\x64name\x68lock---a\xff\xff".into(),
        ),
    ]
}

#[test]
fn only_the_name_changes() {
    for (encoding, body, renamed) in renames() {
        let shown = body.escape_ascii();
        assert_eq!(name(encoding, &body), Ok(Some("lock".into())), "{shown}");
        assert_eq!(rename(encoding, &body, "lock", "lock---a"), Ok(Some(renamed)), "{shown}");
        assert_eq!(rename(encoding, &body, "other", "x"), Ok(None), "{shown}");
    }
}

#[test]
fn the_last_of_two_names_counts() {
    for (encoding, body) in [
        (Json, br#"{"metadata":{"name":"lock"},"metadata":{"name":"last"}}"#.to_vec()),
        (Yaml, b"metadata:\n  name: lock\n  name: last\n".to_vec()),
        (Protobuf, lease(b"\x0a\x04lock\x0a\x04last")),
    ] {
        assert_eq!(name(encoding, &body), Ok(Some("last".into())), "{encoding:?}");
        assert_eq!(rename(encoding, &body, "lock", "x"), Ok(None), "{encoding:?}");
    }
}

#[test]
fn a_body_may_have_no_name() {
    for body in ["", "null", "{}", "[]", r#"{"metadata":{"name":null}}"#, r#"{"metadata":{"name":""}}"#] {
        assert_eq!(name(Json, body.as_bytes()), Ok(None), "{body}");
        assert_eq!(rename(Json, body.as_bytes(), "lock", "x"), Ok(None), "{body}");
    }
    assert_eq!(name(Protobuf, &lease(b"\x0a\x00\x12\x04lock")), Ok(None));
    assert_eq!(name(Yaml, b"# nothing\n"), Ok(None));
}

#[test]
fn yaml_keeps_the_meaning_that_the_apiserver_gives_it() {
    let body = b"---\nmetadata: {name: &n lock} # why\nspec:\n  holder: *n\n  mode: 0644\n  up: yes\n  id: '12'\n---\nx: 1\n";
    let renamed = rename(Yaml, body, "lock", "lock---a").unwrap().unwrap();
    let spec = json!({"holder": "lock", "mode": 420, "up": true, "id": "12"});
    assert_eq!(
        serde_json::from_slice::<Value>(&renamed).unwrap(),
        json!({"metadata": {"name": "lock---a"}, "spec": spec})
    );
}

#[test]
fn a_json_patch_is_renamed_wherever_it_gives_the_name() {
    let patch = r#" [{"op":"test","path":"/metadata/name","value":"@"},
        {"value":{"name":"@"},"op":"replace","path":"\/metadata"},
        {"op":"replace","path":"","value":{"metadata":{"name":"@"}}},
        {"op":"replace","path":"/metadata/name","value":"other"},
        {"op":"remove","path":"/metadata/name"},
        {"op":"add","path":"/spec/holderIdentity","value":"lock"}]"#;
    let renamed = rename(Json, patch.replace('@', "lock").as_bytes(), "lock", "lock---a");
    assert_eq!(renamed, Ok(Some(patch.replace('@', "lock---a").into())));
}

#[test]
fn a_malformed_body_is_an_error_that_does_not_quote_it() {
    for (encoding, body) in [
        (Json, &br#"{"metadata":{"name":"secret"}"#[..]),
        (Json, br#"{"metadata":{"name":["secret"]}}"#),
        (Json, br#""secret""#),
        (Yaml, b"secret: [\n"),
        // The apiserver reads a name here, after the comment.
        (Yaml, "metadata: #\u{85}  name: secret\n".as_bytes()),
        (Protobuf, b"secret"),
        (Protobuf, b"k8s\0\x12\x7fsecret"),
        // The apiserver takes field 2^32 + 1 for the name.
        (Protobuf, &lease(b"\x0a\x01x\x8a\x80\x80\x80\x80\x01\x06secret")),
        (Cbor, b"\xa2\x46secret\x00"),
    ] {
        let error = name(encoding, body).unwrap_err().to_string();
        assert!(error.starts_with("the body is malformed") && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_body_may_be_3_mib_and_no_more() {
    let mut body = br#"{"metadata":{"name":"lock"}}"#.to_vec();
    body.resize(MAX_BYTES, b' ');
    assert_eq!(name(Json, &body), Ok(Some("lock".into())));
    body.push(b' ');
    assert_eq!(name(Json, &body), Err(BodyError::TooLarge));
}

#[test]
fn deep_nesting_cannot_overflow_the_stack() {
    let arrays = ["[".repeat(100_000), "]".repeat(100_000)].concat();
    assert_eq!(name(Json, format!(r#"{{"a":{arrays}}}"#).as_bytes()), Ok(None));
    assert_eq!(name(Cbor, &[b"\xa1\x41a", &[0x81; 100_000][..], b"\0"].concat()), Ok(None));
    assert!(name(Yaml, format!("a: {arrays}").as_bytes()).is_err());
    assert!(name(Yaml, "- ".repeat(100_000).as_bytes()).is_err());
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_body_is_renamed_exactly_if_it_has_the_name(
        (encoding, mut body, _) in proptest::sample::select(renames()),
        at: proptest::sample::Index,
        byte: u8,
    ) {
        *at.get_mut(&mut body) = byte;
        let renamed = rename(encoding, &body, "lock", "new").ok().flatten();
        let expected = name(encoding, &body).ok().flatten().filter(|name| name == "lock").map(|_| "new".to_owned());
        prop_assert_eq!(renamed.and_then(|body| name(encoding, &body).unwrap()), expected);
    }
}

#[test]
fn a_renamed_yaml_body_has_only_what_yaml_allows() {
    let body = "metadata: {name: a}\nspec: {holderIdentity: \"\\x7f\\x80\\u2028\\ufffe\u{1f600}\"}\n";
    let renamed = String::from_utf8(rename(Yaml, body.as_bytes(), "a", "b").unwrap().unwrap()).unwrap();
    assert!(renamed.contains("\"\\u007f\\u0080\\u2028\\ufffe\u{1f600}\""), "{renamed}");
}
