//! Classifies a request as the apiserver does: its verb, resource, namespace and name.
//!
//! A proxy that read a request differently from the apiserver could be bypassed, so this follows the apiserver's
//! reading of odd paths and queries too. An end-to-end test compares it with the apiserver's audit log.

mod continue_token;
pub mod field_selector;
mod query;
mod verb;

use std::fmt;

use percent_encoding::percent_decode_str;

use crate::cluster::ClusterId;

pub use continue_token::ContinueToken;
pub use query::{AMBIGUOUS_QUERY, QueryString, escape};
pub use verb::Verb;

/// A request for an API resource. A part that it does not have is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RequestInfo {
    /// What the request does.
    pub verb: Verb,
    /// The API group; empty for the core group.
    pub group: String,
    /// The API version.
    pub version: String,
    /// The resource's plural name.
    pub resource: String,
    /// The subresource, as `status`.
    pub subresource: String,
    /// The namespace. For a request about one Namespace, that is its name.
    pub namespace: String,
    /// The object's name, from the path or from a list's field selector. A create has its name in the body.
    pub name: String,
    /// The cluster that the request is for.
    pub cluster: ClusterId,
}

impl RequestInfo {
    /// A request to the pod's own cluster, of which only the verb is known.
    pub fn to(verb: Verb) -> Self {
        let (group, version, resource, subresource, namespace, name, cluster) = Default::default();
        Self { verb, group, version, resource, subresource, namespace, name, cluster }
    }

    /// The same request with another verb.
    pub fn with_verb(&self, verb: Verb) -> Self {
        Self { verb, ..self.clone() }
    }

    /// The same request to the cluster called `name`.
    pub fn in_cluster(self, name: &str) -> Self {
        Self {
            cluster: if name == crate::cluster::HOME {
                ClusterId::Home
            } else {
                ClusterId::Other(name.to_owned())
            },
            ..self
        }
    }

    /// Classifies a request by its method, undecoded path and query.
    /// `None` is a non-resource request: discovery, `/version`, `/healthz` and the like.
    pub fn classify(method: &str, path: &str, query: &QueryString<'_>) -> Option<Self> {
        let path = percent_decode_str(path).decode_utf8_lossy();
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (group, version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] if !rest.is_empty() => ("", *version, rest),
            ["apis", group, version, rest @ ..] if !rest.is_empty() => (*group, *version, rest),
            _ => return None,
        };
        let (verb, rest) = match rest {
            ["watch", rest @ ..] => (Verb::Watch, rest),
            ["proxy", rest @ ..] => (Verb::Proxy, rest),
            _ => (Verb::of_method(method), rest),
        };
        let (namespace, parts) = match rest {
            ["namespaces", name] | ["namespaces", name, "status" | "finalize", ..] => (*name, rest),
            ["namespaces", namespace, parts @ ..] => (*namespace, parts),
            _ => ("", rest),
        };
        let part = |index: usize| parts.get(index).copied().unwrap_or_default().to_owned();
        let info = Self {
            verb,
            group: group.to_owned(),
            version: version.to_owned(),
            resource: part(0),
            subresource: if verb == Verb::Proxy { String::new() } else { part(2) },
            namespace: namespace.to_owned(),
            name: part(1),
            cluster: ClusterId::Home,
        };
        Some(info.refine(query))
    }

    /// Classifies a request line such as `GET /api/v1/pods?watch=1`.
    pub fn of_line(line: &str) -> Option<Self> {
        let (method, target) = line.split_once(' ')?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        Self::classify(method, path, &QueryString::new(query))
    }

    /// Settles the verbs that the method alone does not give.
    fn refine(mut self, query: &QueryString<'_>) -> Self {
        match self.verb {
            Verb::Get if self.name.is_empty() => {
                self.verb = if query.flag("watch") { Verb::Watch } else { Verb::List };
                let name = query.first("fieldSelector").and_then(|it| field_selector::required_name(&it));
                self.name = name.unwrap_or_default();
            }
            Verb::Delete if self.name.is_empty() => self.verb = Verb::DeleteCollection,
            // A WebSocket handshake is a GET, but a shell in a pod is no read.
            Verb::Get if self.is_session() => self.verb = Verb::Create,
            _ => {}
        }
        self
    }

    /// The path that lists the request's resource, in its namespace if it has one. A watch's own path may be of the old
    /// `/watch/` form, so it cannot be reused.
    pub fn collection_path(&self) -> String {
        let root =
            if self.group.is_empty() { "/api".to_owned() } else { format!("/apis/{}", escape(&self.group)) };
        let is_namespaced = !self.namespace.is_empty() && !self.is("", "namespaces");
        let scope =
            if is_namespaced { format!("/namespaces/{}", escape(&self.namespace)) } else { String::new() };
        format!("{root}/{}{scope}/{}", escape(&self.version), escape(&self.resource))
    }

    /// Whether this is about `resource` of `group`, or a subresource of it.
    pub fn is(&self, group: &str, resource: &str) -> bool {
        self.group == group && self.resource == resource
    }

    /// Whether this is an exec, an attach or a port-forward.
    pub fn is_session(&self) -> bool {
        self.is("", "pods") && matches!(self.subresource.as_str(), "exec" | "attach" | "portforward")
    }

    /// Whether this is about a Lease.
    pub fn is_lease(&self) -> bool {
        self.is("coordination.k8s.io", "leases")
    }

    /// Whether this is about the objects by which pods stand in a coordinated leader election.
    pub fn is_lease_candidate(&self) -> bool {
        self.is("coordination.k8s.io", "leasecandidates")
    }

    /// Whether this is about a resource that [`is_election_resource`].
    pub fn is_for_election(&self) -> bool {
        is_election_resource(&self.group, &self.resource)
    }

    /// Whether this is about a resource that leader-election libraries keep their lock in.
    pub fn can_hold_lock(&self) -> bool {
        self.is_lease() || self.is("", "configmaps") || self.is("", "endpoints")
    }

    /// Whether this is about a token or access review, which is a POST but only asks a question.
    pub fn is_review(&self) -> bool {
        matches!(self.group.as_str(), "authentication.k8s.io" | "authorization.k8s.io")
            && self.resource.ends_with("reviews")
    }

    /// Whether this may change something.
    pub fn is_write(&self) -> bool {
        !self.is_review() && !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch)
    }
}

/// As in `delete deployments.apps "web" in namespace "shop"`.
impl fmt::Display for RequestInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        for (separator, part) in [(".", &self.group), ("/", &self.subresource)] {
            if !part.is_empty() {
                write!(f, "{separator}{part}")?;
            }
        }
        if !self.name.is_empty() {
            write!(f, " {:?}", self.name)?;
        }
        if !self.namespace.is_empty() && !self.is("", "namespaces") {
            write!(f, " in namespace {:?}", self.namespace)?;
        }
        if let Some(cluster) = self.cluster.other() {
            write!(f, " in cluster {cluster:?}")?;
        }
        Ok(())
    }
}

/// Whether these are Leases or LeaseCandidates. An operator that is refused either may not become leader.
pub fn is_election_resource(group: &str, resource: &str) -> bool {
    group == "coordination.k8s.io" && matches!(resource, "leases" | "leasecandidates")
}

/// Whether a reply with this status `code` says for certain whether a write was applied.
///
/// With a 500 or 504 the apiserver may be saying that it, or etcd, ran out of time. A proxy in front of it answers
/// with a 502, a 503 or a 5xx of its own when it loses the connection. After any of those, the write may yet be applied.
pub fn is_conclusive_status(code: u16) -> bool {
    code < 500
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(line: &str) -> RequestInfo {
        RequestInfo::of_line(line).unwrap()
    }

    #[test]
    fn requests_are_named_as_rbac_names_them() {
        for (line, expected) in [
            ("GET /api/v1/pods", "list pods"),
            ("HEAD //api/v1/p%6fds/", "list pods"),
            ("GET /api/v1/namespaces//pods?watch", "watch pods"),
            ("GET /api/v1/watch/namespaces/a/pods/b", r#"watch pods "b" in namespace "a""#),
            ("GET /api/v1/nodes?fieldSelector=metadata.name%3Db", r#"list nodes "b""#),
            ("GET /api/v1/nodes/b?watch=1", r#"get nodes "b""#),
            ("PUT /api/v1/namespaces/a/finalize", r#"update namespaces/finalize "a""#),
            (
                "DELETE /apis/apps/v1/namespaces/a/deployments",
                r#"deletecollection deployments.apps in namespace "a""#,
            ),
            ("GET /api/v1/namespaces/a/pods/b/exec", r#"create pods/exec "b" in namespace "a""#),
            ("GET /api/v1/namespaces/a/pods/b/log", r#"get pods/log "b" in namespace "a""#),
        ] {
            assert_eq!(request(line).to_string(), expected, "{line}");
        }
    }

    #[test]
    fn discovery_is_no_resource() {
        for path in ["/", "/api/v1/", "/apis/apps/v1", "/openapi/v3/api/v1", "/version"] {
            assert_eq!(RequestInfo::classify("GET", path, &QueryString::default()), None, "{path}");
        }
    }

    #[test]
    fn a_review_is_a_read() {
        assert!(!request("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews").is_write());
        assert!(request("POST /apis/example.com/v1/codereviews").is_write());
    }
}
