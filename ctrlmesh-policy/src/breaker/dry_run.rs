//! Tells which requests the apiserver treats as dry runs. A mistake here would apply a write, so when in doubt the
//! answer is no.

use ctrlmesh_api::resource::names::is_builtin_group;
use ctrlmesh_wire::body::dry_run::{DeleteOptionsLocation, is_set};
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::request::{QueryString, RequestInfo, Verb};
use serde_json::Value;

use crate::request_pattern::is_eviction;

/// The subresources that are known to honour `dryRun`.
const SUBRESOURCES: [&str; 9] =
    ["", "approval", "binding", "ephemeralcontainers", "eviction", "finalize", "resize", "scale", "status"];

/// The apiserver lists a custom resource's verbs in this order. Servers built on its library sort theirs.
const CUSTOM_RESOURCE_VERBS: [&str; 8] =
    ["delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"];

/// Whether the endpoint that a request is sent to honours `dryRun`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DryRunSupport {
    /// The endpoint honours it.
    Yes,
    /// The endpoint honours it if the kube-apiserver itself serves the API: see [`is_local`] and
    /// [`is_custom_resource`].
    UnlessAggregated,
    /// The endpoint may ignore it, for this reason.
    No(&'static str),
}

/// Judges from the path alone whether `dryRun` is honoured. `request` is `None` for a path that names no resource.
pub fn support(request: Option<&RequestInfo>) -> DryRunSupport {
    let Some(request) = request else { return DryRunSupport::No("only API resources have dry runs") };
    if !SUBRESOURCES.contains(&request.subresource.as_str()) {
        return DryRunSupport::No("this subresource has no dry run");
    }
    match request.verb {
        Verb::Create | Verb::Update | Verb::Patch | Verb::Delete | Verb::DeleteCollection => {}
        _ => return DryRunSupport::No("this verb has no dry run"),
    }
    if is_builtin_group(&request.group) { DryRunSupport::Yes } else { DryRunSupport::UnlessAggregated }
}

/// Whether the request is passed on to a pod, a Service or a kubelet, where even a GET may do anything.
pub fn is_proxied(request: &RequestInfo) -> bool {
    request.subresource == "proxy"
}

/// Whether the request is a DELETE, which takes its options from its body alone if it has one.
pub fn body_overrides_query(request: &RequestInfo) -> bool {
    matches!(request.verb, Verb::Delete | Verb::DeleteCollection)
}

/// Whether [`is_asked_for`] needs the body.
pub fn depends_on_body(request: &RequestInfo) -> bool {
    body_overrides_query(request) || is_eviction(request)
}

/// Whether the caller asks for a dry run, in the place where the apiserver will look.
pub fn is_asked_for(
    request: &RequestInfo,
    query: &QueryString<'_>,
    encoding: Option<Encoding>,
    body: &[u8],
) -> bool {
    let in_query = query.first("dryRun").is_some()
        && query.all("dryRun").all(|it| it == "All")
        && query.is_unambiguous();
    let in_body = |options| encoding.is_some_and(|encoding| is_set(encoding, body, options));
    if body_overrides_query(request) && !body.is_empty() {
        return in_body(DeleteOptionsLocation::Delete);
    }
    in_query || (is_eviction(request) && in_body(DeleteOptionsLocation::Eviction))
}

/// Whether an APIService, as JSON, is one that the kube-apiserver serves itself.
pub fn is_local(api_service: &[u8]) -> bool {
    serde_json::from_slice::<Value>(api_service).is_ok_and(|it| {
        it["kind"] == "APIService" && it["spec"].is_object() && it["spec"]["service"].is_null()
    })
}

/// Whether a group version's discovery document lists `resource` as only a CustomResourceDefinition is listed.
///
/// Few operators may read APIServices, but every caller may read discovery.
pub fn is_custom_resource(discovery: &[u8], resource: &str) -> bool {
    let Ok(list) = serde_json::from_slice::<Value>(discovery) else { return false };
    list["resources"].as_array().into_iter().flatten().any(|it| {
        it["name"] == resource
            && it["storageVersionHash"].as_str().is_some_and(|hash| !hash.is_empty())
            && it["verbs"].as_array().is_some_and(|verbs| verbs.iter().eq(&CUSTOM_RESOURCE_VERBS))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::breaker::may_write;
    use crate::testing::request;

    #[test]
    fn a_dry_run_counts_only_where_the_apiserver_looks_for_it() {
        let flood = format!("PUT /b?dryRun=All{}", "&a".repeat(10_000));
        for (line, body, expected) in [
            ("PUT /b?dryRun=All", "{}", true),
            ("PUT /b?dryRun=", "{}", false),
            ("PUT /b?dryRun=All;x", "{}", false),
            (&flood, "{}", false),
            ("PUT /b", r#"{"dryRun":["All"]}"#, false),
            ("DELETE /b?dryRun=All", "", true),
            ("DELETE /b?dryRun=All", "{}", false),
            ("DELETE /b?dryRun=All", "null", false),
            ("DELETE ?dryRun=All", " ", false),
            ("DELETE /b", r#"{"dryRun":["All"]}"#, true),
            ("POST /b/eviction?dryRun=All", r#"{"deleteOptions":{}}"#, true),
            ("POST /b/eviction", r#"{"deleteOptions":{"dryRun":["All"]}}"#, true),
            ("POST /b/eviction", r#"{"dryRun":["All"]}"#, false),
        ] {
            let line = line.replacen(' ', " /api/v1/namespaces/a/pods", 1);
            let query = QueryString::new(line.split_once('?').map_or("", |it| it.1));
            let asked = is_asked_for(&request(&line), &query, Some(Encoding::Json), body.as_bytes());
            assert_eq!(asked, expected, "{line:.80} with {body}");
        }
    }

    #[test]
    fn what_ignores_dry_run_has_no_support() {
        for line in [
            "GET /api/v1/namespaces/a/pods/b/exec",
            "POST /api/v1/namespaces/a/services/b/proxy/x",
            "POST /api/v1/proxy/nodes/b",
            "POST /api/v1/namespaces/a/serviceaccounts/b/token",
            "DELETE /api/v1/watch/namespaces/a/pods/b",
        ] {
            let method = line.split_once(' ').unwrap().0;
            assert!(may_write(method, Some(&request(line)), false), "{line}");
            assert!(matches!(support(Some(&request(line))), DryRunSupport::No(_)), "{line}");
        }
        assert_eq!(
            support(Some(&request("PUT /apis/apps/v1/namespaces/a/deployments/b/scale"))),
            DryRunSupport::Yes
        );
        assert_eq!(
            support(Some(&request("POST /apis/example.com/v1/widgets"))),
            DryRunSupport::UnlessAggregated
        );
    }

    #[test]
    fn an_upgrade_is_a_write_unless_it_only_reads() {
        for (path, expected) in
            [("nodes/a/proxy/exec", true), ("namespaces/a/pods/b/log", false), ("pods?watch", false)]
        {
            assert_eq!(
                may_write("GET", Some(&request(&format!("GET /api/v1/{path}"))), true),
                expected,
                "{path}"
            );
        }
    }

    #[test]
    fn only_a_custom_resources_own_listing_is_taken_for_one() {
        let listed = |verbs: &[&str], hash: &str| {
            let list =
                json!({"resources": [{"name": "widgets", "verbs": verbs, "storageVersionHash": hash}]});
            is_custom_resource(list.to_string().as_bytes(), "widgets")
        };
        let mut sorted = CUSTOM_RESOURCE_VERBS;
        sorted.sort_unstable();
        assert!(listed(&CUSTOM_RESOURCE_VERBS, "x"));
        assert!(!listed(&CUSTOM_RESOURCE_VERBS, ""));
        assert!(!listed(&sorted, "x"));
        assert!(!is_custom_resource(b"<html>", "widgets"));
    }
}
