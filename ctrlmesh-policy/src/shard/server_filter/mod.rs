//! Selectors with which the apiserver leaves out objects that a shard's filter would drop.
//!
//! They only save work. What the caller gets is the same with or without them, so they can come and go
//! between any two requests.

mod exclusion;
mod namespace_list;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use ctrlmesh_api::hash::{BUCKETS, HASHES, bucket, shard_hash};
use ctrlmesh_api::resource::keys;
use ctrlmesh_api::resource::names::builtin;
use ctrlmesh_wire::request::{ContinueToken, QueryString, RequestInfo, Verb};
use ctrlmesh_wire::selector::{LabelRequirement, SelectorOperator};

use super::ShardView;
use super::buckets::HashBucketSet;
use super::rules::CompiledLimit;

pub use self::exclusion::{LongUrlSupport, NamespaceExclusion};
pub use self::namespace_list::NamespaceList;

/// The longest that a watch which relies on labels lasts, and so how long an agent may take to stop relying on them.
pub const LABELLED_WATCH_SECONDS: u64 = 600;

const NAMESPACE_FIELD: &str = "metadata.namespace";
/// The most namespaces that are excluded because the policy lists them. So few cost nothing, and fit in any URL.
const MAX_EXCLUDED: usize = 64;

/// What the apiserver can be asked to leave out of a list or watch of a namespaced resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerSideFilter<'a> {
    namespaces: NamespaceFilter<'a>,
    /// A `labelSelector`, and the `resourceVersion` from which on no object's labels are wrong.
    labels: Option<(String, u64)>,
}

/// The namespaces that the apiserver is asked for. A field selector has `=` and `!=`, but no "one of".
#[derive(Clone, Debug, PartialEq, Eq)]
enum NamespaceFilter<'a> {
    Only(&'a str),
    AllBut(Vec<&'a str>),
    None,
}

impl ShardView {
    /// What the apiserver can leave out for this view. `None` if no selector would help. `labelled_since` is from the
    /// manager, if it keeps the resource's labels.
    pub fn server_side_filter(&self, labelled_since: Option<u64>) -> Option<ServerSideFilter<'_>> {
        if let Some(namespace) = self.namespace() {
            let foreign =
                || ServerSideFilter { namespaces: NamespaceFilter::AllBut(vec![namespace]), labels: None };
            return self.is_of_foreign_namespace().then(foreign);
        }
        if self.is_of_foreign_cluster() {
            return Some(ServerSideFilter { namespaces: NamespaceFilter::None, labels: None });
        }
        let seen = self.listed(SelectorOperator::In).map(|mut listed| {
            listed.extend(self.exceptions());
            listed.retain(|namespace| self.sees(namespace, ""));
            Vec::from_iter(listed)
        });
        let namespaces = match seen.as_deref() {
            Some(&[only]) => {
                return Some(ServerSideFilter { namespaces: NamespaceFilter::Only(only), labels: None });
            }
            Some(_) => Vec::new(),
            None => {
                let listed = self.listed(SelectorOperator::NotIn).into_iter().flatten();
                listed.filter(|namespace| !self.sees(namespace, "")).take(MAX_EXCLUDED).collect()
            }
        };
        let labels = labelled_since.and_then(|since| Some((self.foreign_labels(seen.as_deref())?, since)));
        (labels.is_some() || !namespaces.is_empty())
            .then_some(ServerSideFilter { namespaces: NamespaceFilter::AllBut(namespaces), labels })
    }

    /// The namespaces in the requirements with this operator, if there is such a requirement.
    fn listed(&self, operator: SelectorOperator) -> Option<BTreeSet<&str>> {
        let requirements = self.limits_in(None).flat_map(|limit| &limit.on_namespace);
        let mut requirements = requirements.filter(|it| it.operator == operator).peekable();
        requirements.peek()?;
        Some(requirements.flat_map(|it| &it.values).map(String::as_str).collect())
    }

    /// A label selector that excludes other shards' hashes and buckets. It does not select the shard's own, so an
    /// object with no labels reaches every agent, and to gain or lose its labels never takes an object from its owner.
    fn foreign_labels(&self, only: Option<&[&str]>) -> Option<String> {
        let narrow = |(hashes, buckets): (u32, HashBucketSet), limit: &CompiledLimit| {
            (hashes & limit.hashes, buckets & limit.buckets)
        };
        let (hashes, buckets) = match only {
            Some(namespaces) => (u32::MAX, namespaces.iter().map(|it| bucket(it)).collect()),
            None => self.limits_in(None).fold((u32::MAX, HashBucketSet::ALL), narrow),
        };
        let term = |key: &str, count: u32, of: fn(&str) -> u32, is_own: &dyn Fn(u32) -> bool| {
            let is_needed = |value: u32| is_own(value) || self.exceptions().any(|it| of(it) == value);
            let foreign =
                LabelRequirement::new(key, SelectorOperator::NotIn, (0..count).filter(|it| !is_needed(*it)));
            (!foreign.values.is_empty()).then(|| foreign.to_string())
        };
        let terms = [
            term(keys::SHARD_HASH, HASHES, shard_hash, &|hash| hashes & (1 << hash) != 0),
            term(keys::BUCKET, BUCKETS, bucket, &|bucket| buckets.contains(bucket)),
        ];
        terms.into_iter().flatten().reduce(|first, second| format!("{first},{second}"))
    }
}

impl ServerSideFilter<'_> {
    /// Whether a built-in resource can be narrowed. `None` for any other, of which discovery must tell: a
    /// namespaced custom resource can, but an aggregated API may do what it likes with a selector.
    pub fn suits_builtin(request: &RequestInfo) -> Option<bool> {
        let known =
            builtin::resources().find(|it| it.plural == request.resource && it.group == request.group)?;
        // The only namespaced one whose field selectors lack the namespace.
        Some(known.is_namespaced() && known.plural != "podcertificaterequests")
    }

    /// Whether the request is for a later page of a list that was narrowed to one namespace.
    ///
    /// Given `metadata.namespace=X`, the apiserver writes the first page's token relative to X, but reads it
    /// relative to the whole cluster, and so repeats or skips objects. Such a token is good only at X's own path.
    pub fn must_apply(&self, request: &RequestInfo, query: &QueryString<'_>) -> bool {
        matches!(self.namespaces, NamespaceFilter::Only(_))
            && takes_fields(query)
            && token(request, query).is_some_and(|token| token.is_within_namespace())
    }

    /// Adds the selectors to `query`. Returns the path to ask instead of the caller's, if it must be another.
    pub fn apply(&self, request: &RequestInfo, query: &mut QueryString<'_>) -> Option<String> {
        match &self.namespaces {
            NamespaceFilter::Only(only) if self.must_apply(request, query) => {
                return Some(
                    RequestInfo { namespace: (*only).to_owned(), ..request.clone() }.collection_path(),
                );
            }
            _ if !takes_fields(query) => {}
            NamespaceFilter::Only(only) => {
                query.and_selector("fieldSelector", &format!("{NAMESPACE_FIELD}={only}"))
            }
            NamespaceFilter::None => query.and_selector("fieldSelector", &format!("{NAMESPACE_FIELD}=")),
            NamespaceFilter::AllBut(others) if others.is_empty() => {}
            NamespaceFilter::AllBut(others) => query.and_selector("fieldSelector", &all_but(others)),
        }
        if let Some((selector, since)) = &self.labels
            && !reads_before(*since, request, query)
        {
            query.and_selector("labelSelector", selector);
            let asked = query.first("timeoutSeconds").map_or(Ok(0), |it| it.parse::<u64>());
            if request.verb == Verb::Watch && asked.is_ok_and(|it| it == 0 || it > LABELLED_WATCH_SECONDS) {
                query.set("timeoutSeconds", &LABELLED_WATCH_SECONDS.to_string());
            }
        }
        None
    }

    /// What the apiserver leaves out, for a person.
    pub fn describe(&self) -> String {
        match (&self.namespaces, &self.labels) {
            (NamespaceFilter::Only(only), _) => format!("the apiserver sends only namespace {only}"),
            (NamespaceFilter::None, _) => "the apiserver sends nothing".to_owned(),
            (_, Some(_)) => {
                "once they are labelled, the apiserver leaves out other shards' objects".to_owned()
            }
            (NamespaceFilter::AllBut(others), None) => {
                format!("the apiserver leaves out {}", others.join(", "))
            }
        }
    }
}

/// The field selector that excludes `namespaces`.
fn all_but(namespaces: &[&str]) -> String {
    let terms: Vec<_> = namespaces.iter().map(|it| format!("{NAMESPACE_FIELD}!={it}")).collect();
    terms.join(",")
}

/// Whether a term can be added to the caller's field selector. A caller's own term on the namespace has its own
/// `continue` tokens, and a backslash could escape our comma.
fn takes_fields(query: &QueryString<'_>) -> bool {
    query.first("fieldSelector").is_none_or(|it| !it.contains(NAMESPACE_FIELD) && !it.contains('\\'))
}

fn token(request: &RequestInfo, query: &QueryString<'_>) -> Option<ContinueToken> {
    ContinueToken::read(&query.first("continue").filter(|_| request.verb == Verb::List)?)
}

/// Whether the reply may be made from objects as they were before `version`.
fn reads_before(version: u64, request: &RequestInfo, query: &QueryString<'_>) -> bool {
    if query.first("continue").is_some_and(|it| !it.is_empty()) {
        return token(request, query).is_none_or(|it| u64::try_from(it.rv).is_ok_and(|it| it < version));
    }
    let asked = query.first("resourceVersion").filter(|it| !matches!(&**it, "" | "0"));
    asked.is_some_and(|asked| !asked.parse::<u64>().is_ok_and(|it| it >= version))
}
