use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ctrlmesh_api::hash::{self, namespace_labels};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::shard::Shard;
use crate::testing::request;

const SINCE: u64 = 100;

fn limit(
    resource: &str,
    key: &str,
    operator: &str,
    values: impl IntoIterator<Item = impl ToString>,
) -> Value {
    let values: Vec<_> = values.into_iter().map(|it| it.to_string()).collect();
    json!({
        "relateResources": [{"resources": [resource]}],
        "selector": {"matchExpressions": [{"key": key, "operator": operator, "values": values}]},
    })
}

fn named(operator: &str, names: &[&str]) -> Value {
    json!({"limits": [limit("*", keys::NAMESPACE, operator, names)]})
}

fn view(spec: &Value, request: &RequestInfo) -> ShardView {
    Shard::new("s", &serde_json::from_value(spec.clone()).unwrap(), "own").view(request)
}

/// What the apiserver is asked for `target`, decoded.
fn sent(spec: &Value, since: Option<u64>, target: &str) -> String {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let (request, mut query) = (request(&format!("GET {target}")), QueryString::new(query));
    let other =
        view(spec, &request).server_side_filter(since).and_then(|filter| filter.apply(&request, &mut query));
    let target = format!("{}?{}", other.as_deref().unwrap_or(path), query.as_str());
    percent_encoding::percent_decode_str(&target).decode_utf8_lossy().into_owned()
}

fn page(rv: i64, start: &str) -> String {
    let token = json!({"v": "meta.k8s.io/v1", "rv": rv, "start": start});
    format!("continue={}", URL_SAFE_NO_PAD.encode(token.to_string()))
}

#[test]
fn named_namespaces_become_a_field_selector() {
    for (spec, target, added) in [
        (named("In", &["a"]), "/api/v1/pods?", "fieldSelector=metadata.namespace=a"),
        (named("In", &["a"]), "/api/v1/pods?fieldSelector=x=y", ",metadata.namespace=a"),
        (named("In", &["a"]), "/api/v1/pods?fieldSelector=metadata.namespace=b", ""),
        (named("In", &["a"]), "/api/v1/namespaces/a/pods?", ""),
        (named("In", &["a"]), "/api/v1/namespaces/b/pods?", "fieldSelector=metadata.namespace!=b"),
        (named("In", &["a"]), "/api/v1/secrets?", ""),
        (named("In", &["a", "b"]), "/api/v1/pods?", ""),
        (named("NotIn", &["a", "own"]), "/api/v1/secrets?", "fieldSelector=metadata.namespace!=a"),
        (
            named("NotIn", &["a", "b"]),
            "/api/v1/pods?",
            "fieldSelector=metadata.namespace!=a,metadata.namespace!=b",
        ),
    ] {
        assert_eq!(sent(&spec, None, target), format!("{target}{added}"));
    }
}

#[test]
fn a_token_is_sent_where_it_means_what_it_should() {
    let ask = |query: &str| sent(&named("In", &["a"]), None, &format!("/apis/apps/v1/deployments?{query}"));
    for within in ["web\0", "/web\0"].map(|start| page(7, start)) {
        assert_eq!(ask(&within), format!("/apis/apps/v1/namespaces/a/deployments?{within}"));
    }
    for across in ["a/web\0", "/a/web\0"].map(|start| page(7, start)) {
        assert_eq!(
            ask(&across),
            format!("/apis/apps/v1/deployments?{across}&fieldSelector=metadata.namespace=a")
        );
    }
}

#[test]
fn only_namespaced_built_in_resources_that_have_the_field_suit() {
    let suits = |path| ServerSideFilter::suits_builtin(&request(&format!("GET {path}")));
    assert_eq!(suits("/api/v1/pods"), Some(true));
    assert_eq!(suits("/api/v1/namespaces"), Some(false));
    assert_eq!(suits("/apis/certificates.k8s.io/v1alpha1/podcertificaterequests"), Some(false));
    assert_eq!(suits("/apis/metrics.k8s.io/v1beta1/pods"), None);
}

#[test]
fn labels_are_relied_on_only_from_the_version_at_which_all_were_right() {
    let spec = json!({"limits": [limit("pods", keys::BUCKET, "NotIn", [7, 8])]});
    let ask = |since, query: &str| sent(&spec, since, &format!("/api/v1/pods?{query}"));
    assert_eq!(ask(None, ""), "/api/v1/pods?");
    for (query, is_narrowed) in [
        ("", true),
        ("resourceVersion=0", true),
        ("watch=1&resourceVersion=100", true),
        ("watch=1&resourceVersion=99", false),
        ("resourceVersion=x", false),
        (&page(100, "a/b"), true),
        (&page(99, "a/b"), false),
        (&page(-1, "a/b"), true),
        ("continue=opaque", false),
    ] {
        let selector = "labelSelector=ctrlmesh.kusionstack.io/bucket notin (7,8)";
        assert_eq!(ask(Some(SINCE), query).contains(selector), is_narrowed, "{query}");
    }
    for (asked, given) in
        [("", 600), ("&timeoutSeconds=0", 600), ("&timeoutSeconds=601", 600), ("&timeoutSeconds=5", 5)]
    {
        assert!(ask(Some(SINCE), &format!("watch=1{asked}")).contains(&format!("timeoutSeconds={given}")));
    }
}

const NAMES: [&str; 6] = ["own", "a", "b", "team-1", "team-2", "default"];

fn any_limit() -> impl Strategy<Value = Value> {
    let parts = (
        prop::sample::select(&["*", "secrets", "pods"][..]),
        0..3,
        prop::sample::select(&["In", "NotIn"][..]),
        prop::sample::subsequence(&NAMES[..], 1..4),
    );
    parts.prop_map(|(resource, key, operator, names)| match key {
        0 => limit(resource, keys::NAMESPACE, operator, names),
        1 => limit(resource, keys::SHARD_HASH, operator, names.into_iter().map(hash::shard_hash)),
        _ => limit(resource, keys::BUCKET, operator, names.into_iter().map(hash::bucket)),
    })
}

/// Whether an apiserver would send a rightly labelled object of `namespace`.
fn passes(filter: &ServerSideFilter<'_>, namespace: &str) -> bool {
    let by_field = match &filter.namespaces {
        NamespaceFilter::None => false,
        NamespaceFilter::Only(only) => *only == namespace,
        NamespaceFilter::AllBut(others) => !others.contains(&namespace),
    };
    let labels = namespace_labels(namespace);
    let mut terms = filter.labels.iter().flat_map(|(selector, _)| selector.split_terminator(')'));
    by_field
        && terms.all(|term| {
            let (key, values) = term.trim_start_matches(',').split_once(" notin (").unwrap();
            values.split(',').all(|value| value != labels[key])
        })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_apiserver_leaves_out_nothing_that_the_shard_sees(
        limits in prop::collection::vec(any_limit(), 1..4),
        shared in prop::sample::subsequence(&NAMES[..], 0..2),
    ) {
        let shared: Vec<_> = shared.iter().map(|it| json!({"namespaces": [it]})).collect();
        let spec = json!({"limits": limits, "shared": shared});
        for line in ["GET /api/v1/pods", "GET /api/v1/secrets"] {
            let view = view(&spec, &request(line));
            let Some(filter) = view.server_side_filter(Some(SINCE)) else { continue };
            for namespace in NAMES.into_iter().chain(["unlisted"]).filter(|it| view.sees(it, "x")) {
                prop_assert!(passes(&filter, namespace), "{line}: {namespace} in {filter:?}");
            }
        }
    }
}

#[test]
fn labels_leave_out_all_that_a_child_shard_does_not_see() {
    for limit in [limit("pods", keys::BUCKET, "In", 0..85), limit("pods", keys::SHARD_HASH, "In", 0..11)] {
        let view = view(&json!({"limits": [limit]}), &request("GET /api/v1/pods"));
        let filter = view.server_side_filter(Some(SINCE)).unwrap();
        for namespace in (1..200).map(|number| format!("team-{number}")) {
            assert_eq!(passes(&filter, &namespace), view.sees(&namespace, "x"), "{namespace}");
        }
    }
}
