//! A request's path, query and selectors, and media types, against the apiserver's classifier and Go's library.
//!
//! An input is a method, a space and a target. It is also read as a label selector and as a `Content-Type`.

use ctrlmesh_policy::lock::LockNames;
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::filter::negotiate;
use ctrlmesh_wire::request::{QueryString, RequestInfo, Verb};
use ctrlmesh_wire::selector::{LabelRequirement, LabelSelector, SelectorOperator};
use serde_json::{Value, json};

use crate::reply::{CBOR, JSON, PROTOBUF, YAML};
use crate::{Mutator, kubernetes};

const KEYS: [&str; 6] = ["watch", "dryRun", "fieldSelector", "labelSelector", "includeObject", "continue"];

/// Checks one input, and panics if ctrlmesh gets it wrong.
pub fn check(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    selector(text);
    media_type(text);

    let (method, target) = text.split_once(' ').filter(|(_, target)| target.starts_with('/'))?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let query = Some(QueryString::new(query)).filter(QueryString::is_unambiguous)?;
    let ours = RequestInfo::classify(method, path, &query);
    let theirs = ask(method, path, &query)?;
    assert_eq!(as_text(&json!(ours.as_ref().map(parts))), as_text(&json!(their_parts(&theirs["info"]))));
    for key in KEYS {
        let values = Some(Vec::from_iter(query.all(key))).filter(|values| !values.is_empty());
        assert_eq!(as_text(&json!(values)), as_text(&theirs["query"][key]), "{key}");
    }
    narrowing(method, path, query.clone(), &theirs);
    redirection(method, path, query, ours?)
}

fn ask(method: &str, path: &str, query: &QueryString<'_>) -> Option<Value> {
    kubernetes::ask("request", format!("{method} {path}?{}", query.as_str()).as_bytes())
}

/// Go and Rust differ in how many marks they put for bytes that are not text.
fn as_text(value: &Value) -> String {
    value.to_string().replace('\u{fffd}', "")
}

fn parts(info: &RequestInfo) -> [&str; 7] {
    let verb = if info.verb == Verb::Other { "" } else { info.verb.as_str() };
    [verb, &info.group, &info.version, &info.resource, &info.subresource, &info.namespace, &info.name]
}

fn their_parts(info: &Value) -> Option<[&str; 7]> {
    let names = ["Verb", "APIGroup", "APIVersion", "Resource", "Subresource", "Namespace", "Name"];
    let mut parts = names.map(|name| info[name].as_str().unwrap());
    // The one difference that is meant.
    if let ["get", "", _, "pods", "exec" | "attach" | "portforward", ..] = parts {
        parts[0] = "create";
    }
    (info["IsResourceRequest"] == true).then_some(parts)
}

/// A shard's requirement is added to the caller's, and nothing that the caller typed undoes it.
fn narrowing(method: &str, path: &str, mut query: QueryString<'_>, before: &Value) {
    query.and_selector("labelSelector", "shard in (a)");
    let after = ask(method, path, &query).map(|it| it["labels"].clone()).unwrap_or_default();
    let added = json!(["shard", "in", ["a"]]);
    match (before["labels"].as_array(), after.as_array()) {
        (_, Some(after)) => assert!(after.contains(&added), "{after:?}"),
        (before, None) => assert!(before.is_none(), "a sound selector was broken: {}", query.as_str()),
    }
    assert!(
        before["labels"].as_array().into_iter().flatten().all(|it| after.as_array().unwrap().contains(it))
    );
}

/// A request for a lock names the new one afterwards, and is otherwise the same.
fn redirection(method: &str, path: &str, mut query: QueryString<'_>, mut info: RequestInfo) -> Option<()> {
    // A lock has no subresource. Of two different names, a selector matches no object.
    let pins = query.first("fieldSelector").map_or(0, |it| it.matches("metadata.name").count());
    let is_whole =
        path.to_lowercase().replace("%2f", "/").trim_end_matches('/').ends_with("/lock") || pins == 1;
    (info.name == "lock" && info.can_hold_lock() && info.subresource.is_empty() && is_whole).then_some(())?;
    let lock = LockNames::new("lock", "shard");
    let path = lock.redirect(path, &mut query);
    info.name = lock.renamed;
    let theirs = ask(method, &path, &query).expect("a sound request was broken");
    assert_eq!(as_text(&json!(their_parts(&theirs["info"]))), as_text(&json!(parts(&info))));
    Some(())
}

/// What the command line accepts as a selector means what it does to kubectl.
fn selector(text: &str) -> Option<()> {
    let mut ours = text.parse::<LabelSelector>().ok()?.match_expressions;
    let requirement = |it: &Value| {
        let operator = match it[1].as_str().unwrap() {
            "=" | "==" | "in" => SelectorOperator::In,
            "!=" | "notin" => SelectorOperator::NotIn,
            "!" => SelectorOperator::DoesNotExist,
            _ => SelectorOperator::Exists,
        };
        LabelRequirement::new(
            it[0].as_str().unwrap(),
            operator,
            it[2].as_array().unwrap().iter().flat_map(Value::as_str),
        )
    };
    let mut theirs =
        Vec::from_iter(kubernetes::ask("selector", text.as_bytes())?.as_array()?.iter().map(requirement));
    [&mut ours, &mut theirs].into_iter().for_each(|it| it.sort_by_key(LabelRequirement::to_string));
    assert_eq!(ours, theirs);
    Some(())
}

fn media_type(text: &str) -> Option<()> {
    negotiate(Some(text), &mut QueryString::new(text));
    let ours = Encoding::of_content_type(text);
    let theirs = kubernetes::ask("mediaType", Some(text).filter(|it| !it.contains(" /"))?.as_bytes())?;
    let expected = match theirs.as_str()? {
        JSON | "application/merge-patch+json" => Encoding::Json,
        YAML | "application/apply-patch+yaml" => Encoding::Yaml,
        CBOR | "application/apply-patch+cbor" => Encoding::Cbor,
        PROTOBUF => Encoding::Protobuf,
        _ => return None,
    };
    assert_eq!(ours, Some(expected));
    Some(())
}

/// Derives the next input from `input`.
pub fn mutate(input: &[u8], mutator: &mut Mutator) -> Vec<u8> {
    if input.is_empty() || !mutator.one_in(8) {
        return mutator.raw(input);
    }
    // The same character, percent-encoded.
    let at = mutator.rng.usize(..input.len());
    [&input[..at], format!("%{:02x}", input[at]).as_bytes(), &input[at + 1..]].concat()
}
