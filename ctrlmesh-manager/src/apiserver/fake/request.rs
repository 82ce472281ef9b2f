//! Parses the requests that the fake apiserver receives.

use std::collections::BTreeMap;

use kube::client::Body;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::time::Instant;

/// A request that the fake apiserver has received.
#[derive(Clone, Debug)]
pub struct RecordedRequest {
    /// The Kubernetes verb, or `apply` for server-side apply.
    pub verb: &'static str,
    /// The resource's plural, or the whole path of a discovery request.
    pub resource: String,
    /// Whether the request is for the `status` subresource.
    pub is_status: bool,
    /// The namespace. It is empty for a request to the whole cluster.
    pub namespace: String,
    /// The object's name. It is empty for a list or a watch.
    pub name: String,
    /// The decoded query parameters.
    pub query: BTreeMap<String, String>,
    /// The `Content-Type` header, which says what kind of patch the body is.
    pub content_type: String,
    /// The body, or `null`.
    pub body: Value,
    /// When the request arrived.
    pub at: Instant,
}

impl RecordedRequest {
    pub(super) async fn read(request: http::Request<Body>) -> Self {
        let (head, body) = request.into_parts();
        let body: Value = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let decode =
            |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
        let pairs = head.uri.query().unwrap_or_default().split('&').filter_map(|it| it.split_once('='));
        let query: BTreeMap<_, _> = pairs.map(|(key, value)| (decode(key), decode(value))).collect();
        let content_type = head.headers.get("content-type").map_or("", |it| it.to_str().unwrap()).to_owned();

        let path = head.uri.path();
        let segments: Vec<_> = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).collect();
        let (namespace, rest) = match segments.as_slice() {
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            rest => ("", rest),
        };
        let name = rest.get(1).map(|it| decode(it));
        let verb = match head.method.as_str() {
            "GET" if name.is_some() || rest.is_empty() => "get",
            "GET" if query.contains_key("watch") => "watch",
            "GET" => "list",
            "POST" => "create",
            "PUT" => "update",
            "PATCH" if content_type.contains("apply") => "apply",
            "PATCH" => "patch",
            _ => "delete",
        };
        Self {
            verb,
            resource: rest.first().unwrap_or(&path).to_string(),
            is_status: rest.get(2) == Some(&"status"),
            namespace: namespace.to_owned(),
            name: name.unwrap_or_else(|| body["metadata"]["name"].as_str().unwrap_or_default().to_owned()),
            query,
            content_type,
            body,
            at: Instant::now(),
        }
    }

    /// Describes the request, as in `patch shardingconfigs/status ns/root`. An Event is named by its reason.
    pub fn summary(&self) -> String {
        let name = match self.resource.as_str() {
            "events" => self.body["reason"].as_str().unwrap().to_owned(),
            _ => self.full_name(),
        };
        let subresource = if self.is_status { "/status" } else { "" };
        let dry_run = if self.is_dry_run() { " (dry run)" } else { "" };
        format!("{} {}{subresource} {name}{dry_run}", self.verb, self.resource)
    }

    /// Whether the request tries to change something.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, "get" | "list" | "watch") && self.resource != "subjectaccessreviews"
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.query.contains_key("dryRun")
    }

    pub(super) fn full_name(&self) -> String {
        full_name(&self.namespace, &self.name)
    }

    /// Whether a list or watch covers `object`. The label selector may have `key`, `!key` and `key=value`.
    pub(super) fn selects(&self, object: &Value) -> bool {
        let (metadata, selector) = (&object["metadata"], self.query.get("labelSelector"));
        let labels = &metadata["labels"];
        let mut terms = selector.iter().flat_map(|it| it.split(',')).filter(|it| !it.is_empty());
        (self.namespace.is_empty() || metadata["namespace"] == self.namespace)
            && terms.all(|term| match (term.strip_prefix('!'), term.split_once('=')) {
                (Some(key), _) => labels[key].is_null(),
                (None, Some((key, value))) => labels[key] == value,
                (None, None) => !labels[term].is_null(),
            })
    }
}

/// Returns `namespace/name`, or only the name of an object that has no namespace.
pub(super) fn full_name(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") }
}
