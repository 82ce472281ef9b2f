//! Compiles an entry of `resourceRules` into a pattern, which tells whether it matches a request and how specifically.

use std::collections::BTreeSet;
use std::fmt;

use ctrlmesh_api::resource::ResourceRule;
use ctrlmesh_api::resource::names::{self, ANY, ResourcePattern};
use ctrlmesh_wire::problem::FieldReporter;
use ctrlmesh_wire::request::{RequestInfo, Verb, is_election_resource};

/// A pattern over requests, compiled from one entry of `resourceRules`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestPattern {
    pub(crate) targets: Vec<ResourcePattern>,
    /// The verbs, in which `None` stands for `*`.
    pub(crate) verbs: Vec<Option<Verb>>,
    pub(crate) namespaces: BTreeSet<String>,
    pub(crate) names: BTreeSet<String>,
    pub(crate) clusters: BTreeSet<String>,
}

/// Which parts of a request a pattern names, where it could have said `*`. The greater value is the more specific
/// match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MatchSpecificity {
    // The order of the fields is the order of precedence.
    named: u8,
    verb: bool,
    resource: bool,
    group: bool,
    namespace: bool,
    pub(crate) subresource: bool,
    name: bool,
    /// Set by a CircuitBreaker's rule that has an `objectSelector`.
    pub(crate) labels: bool,
    cluster: bool,
}

impl RequestPattern {
    /// Compiles `rule`, and reports at `at` whatever in it could never match.
    pub fn compile(rule: &ResourceRule, at: &mut FieldReporter<'_>) -> Self {
        let pattern = Self {
            targets: names::resource_patterns(&rule.api_groups, &rule.resources, at),
            verbs: names::verbs(&rule.verbs, at),
            namespaces: names::namespaces(&rule.namespaces, at).into_iter().collect(),
            names: names::objects(&rule.names, at).into_iter().collect(),
            clusters: names::clusters(&rule.clusters, at).into_iter().collect(),
        };
        let lists = [&rule.api_groups, &rule.resources, &rule.verbs, &rule.namespaces];
        if !rule.names.is_empty() && lists.iter().all(|list| list.is_empty()) {
            at.warn("has only names, so it matches every verb on any kind of object so named; add resources");
        }
        pattern
    }

    /// Whether the pattern covers `request`. A create has no name until its body is read: see [`Self::has_names`].
    pub fn matches(&self, request: &RequestInfo) -> bool {
        self.specificity(request).is_some()
    }

    /// Whether the pattern would cover `request` if the object had the right name.
    pub fn matches_but_for_name(&self, request: &RequestInfo) -> bool {
        self.specificity_given_name(request, false).is_some()
    }

    /// How closely the pattern matches `request`, if it does.
    pub fn specificity(&self, request: &RequestInfo) -> Option<MatchSpecificity> {
        self.specificity_given_name(request, lookup(&self.names, &request.name)?)
    }

    /// Whether the object's name makes a difference.
    pub fn has_names(&self) -> bool {
        self.names.iter().any(|name| name != ANY)
    }

    /// Whether the pattern covers `delete`, by name or by `*`.
    pub fn covers_deletes(&self) -> bool {
        self.verbs.iter().any(|verb| matches!(verb, None | Some(Verb::Delete)))
    }

    /// The verb that `request` is matched under. A review is a `get`, unless the pattern names its resource or its
    /// group, which has nothing but reviews.
    fn verb_of(&self, request: &RequestInfo) -> Verb {
        let is_named = |target: &ResourcePattern| match (target.group.as_str(), target.resource.as_str()) {
            (group, ANY) => group == request.group,
            (_, resource) => resource == request.resource,
        };
        let is_read =
            request.verb == Verb::Create && request.is_review() && !self.targets.iter().any(is_named);
        if is_read { Verb::Get } else { request.verb }
    }

    /// Whether the pattern lists `verb`, and does not merely cover it by `*`.
    pub(crate) fn names_verb(&self, verb: Verb) -> bool {
        self.verbs.contains(&Some(verb))
    }

    /// Whether the pattern covers the objects of `resource` in `group`.
    pub(crate) fn covers_resource(&self, group: &str, resource: &str) -> bool {
        self.targets.iter().any(|it| {
            (it.group == group || it.group == ANY)
                && (it.resource == resource || (it.resource == ANY && !is_election_resource(group, resource)))
                && it.subresource.is_empty()
        })
    }

    /// Whether the pattern covers the cluster of `request`, and its namespace if it has one.
    pub(crate) fn covers_place(&self, request: &RequestInfo) -> bool {
        (request.namespace.is_empty() || lookup(&self.namespaces, &request.namespace).is_some())
            && lookup(&self.clusters, request.cluster.name()).is_some()
    }

    /// How specifically the pattern matches all of `request` but its name. `name` is whether the pattern names the
    /// object.
    fn specificity_given_name(&self, request: &RequestInfo, name: bool) -> Option<MatchSpecificity> {
        let removes = request.verb == Verb::DeleteCollection || is_eviction(request);
        let verb = self.verbs.contains(&Some(self.verb_of(request)))
            || (removes && self.verbs.contains(&Some(Verb::Delete)));
        if !verb && !self.verbs.contains(&None) {
            return None;
        }
        let namespace = lookup(&self.namespaces, &request.namespace)?;
        let cluster = lookup(&self.clusters, request.cluster.name())?;
        let of_target = |target: &ResourcePattern| {
            let (group, resource) = (target.group == request.group, target.resource == request.resource);
            let subresource = !target.subresource.is_empty();
            // A wildcard that reached Leases could cost the operator its leadership.
            let matches = (group || target.group == ANY)
                && (resource || (target.resource == ANY && !request.is_for_election()))
                && (!subresource || target.subresource == request.subresource);
            let named = [verb, resource, group, namespace].into_iter().map(u8::from).sum();
            matches.then_some(MatchSpecificity {
                named,
                verb,
                resource,
                group,
                namespace,
                subresource,
                name,
                labels: false,
                cluster,
            })
        };
        self.targets.iter().filter_map(of_target).max()
    }
}

/// Whether `request` removes a pod by way of its `eviction` subresource.
pub fn is_eviction(request: &RequestInfo) -> bool {
    request.verb == Verb::Create && request.subresource == "eviction" && request.is("", "pods")
}

/// `Some(true)` if `list` names `value`, `Some(false)` if it covers it only by `*`, and `None` if it does neither.
fn lookup(list: &BTreeSet<String>, value: &str) -> Option<bool> {
    let named = value != ANY && list.contains(value);
    (named || list.contains(ANY)).then_some(named)
}

/// Formats as in `names the verb, resource and group`.
impl fmt::Display for MatchSpecificity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.verb, "verb"),
            (self.resource, "resource"),
            (self.group, "group"),
            (self.namespace, "namespace"),
            (self.subresource, "subresource"),
            (self.name, "object"),
            (self.labels, "labels"),
            (self.cluster, "cluster"),
        ];
        let named: Vec<&str> = parts.into_iter().filter_map(|(named, part)| named.then_some(part)).collect();
        match named.as_slice() {
            [] => f.write_str("has only wildcards"),
            [only] => write!(f, "names the {only}"),
            [first @ .., last] => write!(f, "names the {} and {last}", first.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::request;
    use ctrlmesh_wire::problem::ValidationProblems;

    fn pattern(yaml: &str) -> RequestPattern {
        RequestPattern::compile(
            &serde_saphyr::from_str(yaml).unwrap(),
            &mut ValidationProblems::default().on("X/y"),
        )
    }

    #[test]
    fn a_pattern_covers_what_its_lists_name() {
        let pod = "/api/v1/namespaces/a/pods/b";
        let lease = "/apis/coordination.k8s.io/v1/namespaces/a/leases/b";
        for (yaml, line, expected) in [
            ("{}", format!("GET {pod}"), true),
            ("{resources: [pods]}", format!("PUT {pod}/status"), true),
            ("{resources: [pods/status]}", format!("PUT {pod}"), false),
            ("{resources: ['*/status']}", format!("PUT {pod}/status"), true),
            ("{apiGroups: [apps]}", format!("GET {pod}"), false),
            ("{namespaces: [a]}", "GET /api/v1/pods".into(), false),
            ("{names: [b]}", format!("GET {pod}"), true),
            ("{names: [c]}", format!("GET {pod}"), false),
            ("{verbs: [DELETE], resources: [Pod]}", format!("DELETE {pod}"), true),
            ("{verbs: [delete]}", "DELETE /api/v1/namespaces/a/pods".into(), true),
            ("{verbs: [delete], resources: [pods]}", format!("POST {pod}/eviction"), true),
            ("{verbs: [delete]}", format!("POST {pod}/binding"), false),
            ("{verbs: [deletecollection]}", format!("DELETE {pod}"), false),
            ("{}", format!("PUT {lease}"), false),
            ("{apiGroups: [coordination.k8s.io], names: [b]}", format!("PUT {lease}"), false),
            ("{resources: [leases]}", format!("PUT {lease}"), true),
        ] {
            assert_eq!(pattern(yaml).matches(&request(&line)), expected, "{yaml} on {line}");
        }
    }

    #[test]
    fn a_review_is_a_get_unless_the_pattern_names_it() {
        let review = request("POST /apis/authentication.k8s.io/v1/tokenreviews");
        for (yaml, expected) in [
            ("{verbs: [create, update, patch]}", false),
            ("{verbs: [get]}", true),
            ("{}", true),
            ("{verbs: [create], resources: [tokenreviews]}", true),
            ("{verbs: [create], apiGroups: [authentication.k8s.io]}", true),
            ("{verbs: [create], apiGroups: [authorization.k8s.io]}", false),
        ] {
            assert_eq!(pattern(yaml).matches(&review), expected, "{yaml}");
        }
        assert!(pattern("{verbs: [create]}").matches(&request("POST /apis/example.com/v1/codereviews")));
    }

    #[test]
    fn fewer_wildcards_win_and_then_verb_resource_group_namespace() {
        let update = request("PUT /api/v1/namespaces/a/pods/b/status");
        let ascending = [
            "{}",
            "{names: [b]}",
            "{resources: ['*/status']}",
            "{namespaces: [a, '*']}",
            "{apiGroups: ['']}",
            "{resources: [pods]}",
            "{resources: [pods/status]}",
            "{verbs: [update]}",
            "{apiGroups: [''], namespaces: [a]}",
        ]
        .map(|yaml| pattern(yaml).specificity(&update).unwrap());
        assert!(ascending.is_sorted_by(|a, b| a < b), "{ascending:#?}");
        assert_eq!(ascending[8].to_string(), "names the group and namespace");
    }

    #[test]
    fn a_rule_with_only_names_is_reported() {
        let mut problems = ValidationProblems::default();
        RequestPattern::compile(&serde_saphyr::from_str("{names: [b]}").unwrap(), &mut problems.on("X/y"));
        assert!(problems.warnings().any(|it| it.message.contains("only names")));
    }
}
