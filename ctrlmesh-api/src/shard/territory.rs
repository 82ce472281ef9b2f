//! Compares shards by what they mean, with no list of the cluster's namespaces or resources.
//!
//! A shard tells objects apart only by the resources and names that it mentions, by the hashes of other names, and
//! by labels. So a few cases stand for every object that exists or ever will.

use std::collections::BTreeSet;

use super::{Buckets, Limit, Shard, is_among};
use crate::cluster::HOME;
use crate::request::{RequestInfo, Verb};
use crate::resource::names::ANY;
use crate::selector::Requirement;

/// Stands for every group, resource, name or label value that no shard mentions. It is valid as none of them.
const OTHER: &str = "?";

/// The objects of one resource in one namespace or, if `home` is empty, the cluster-scoped one named `key`.
struct Case<'a> {
    resource: &'a RequestInfo,
    home: &'a str,
    key: &'a str,
}

/// The objects of a [`Case`] that meet some limits.
struct Region<'a> {
    /// Whether the case's name meets the requirements on it.
    is_admitted: bool,
    /// Of [`OTHER`] names, those with one of these hashes and one of these buckets do.
    hashes: u32,
    buckets: Buckets,
    labels: Vec<&'a Requirement>,
}

impl Shard {
    /// Whether this shard can see an object that `other` cannot.
    pub fn exceeds(&self, other: &Self) -> bool {
        any_case(&[self, other], |case| {
            Region::of(&self.limits(case), case).escapes(&Region::of(&other.limits(case), case))
        })
    }

    /// Whether an object that this shard sees, and `kept` does not, can be `heir`'s. What every shard sees is nobody's.
    pub fn leaves_to(&self, kept: Option<&Self>, heir: &Self) -> bool {
        let shards: Vec<_> = [self, heir].into_iter().chain(kept).collect();
        any_case(&shards, |case| {
            let mut limits = heir.limits(case);
            if limits.is_empty() && !heir.rules.limits.is_empty() {
                return false;
            }
            limits.extend(self.limits(case));
            let both = Region::of(&limits, case);
            kept.map_or_else(
                || both.is_inhabited(),
                |kept| both.escapes(&Region::of(&kept.limits(case), case)),
            )
        })
    }

    /// Whether the two require the same of every object's real labels.
    pub fn has_labels_of(&self, other: &Self) -> bool {
        !any_case(&[self, other], |case| !same_labels(&self.limits(case), &other.limits(case)))
    }

    /// Whether a write to the object `name` is this shard's to make. `None` if it is every shard's.
    ///
    /// A resource that no limit matches goes with its namespace: an operator writes there for what it owns there.
    pub fn owns(&self, write: &RequestInfo, name: &str) -> Option<bool> {
        let Case { home, key, .. } = Case::of(write, name);
        let view = self.view(write);
        if view.limits_in(Some(home)).next().is_some() {
            return Some(view.limits_in(Some(home)).all(|limit| limit.admits(key)));
        }
        if self.rules.limits.is_empty() {
            return Some(true);
        }
        let is_own = home == self.rules.own_namespace && write.cluster.is_empty();
        let mut limits = self.rules.limits.iter().filter(|limit| is_among(&limit.clusters, write)).peekable();
        let is_common =
            home.is_empty() || is_own || view.is_listed_as_shared(Some(home)) || limits.peek().is_none();
        (!is_common).then(|| limits.any(|limit| limit.admits_cluster(write) && limit.admits(key)))
    }

    /// Whether this shard may make a write that `next` must leave to another. A write does not show the
    /// labels of its object, so where the two differ in those, any may be one.
    pub fn loses(&self, next: &Self, write: &RequestInfo, name: &str) -> bool {
        let case = Case::of(write, name);
        let is_gone = next.owns(write, name).is_some_and(|owns| {
            !owns || next.has_label_limits() && !same_labels(&self.limits(&case), &next.limits(&case))
        });
        is_gone && self.owns(write, name) != Some(false)
    }

    fn has_label_limits(&self) -> bool {
        self.rules.limits.iter().any(|limit| !limit.on_labels.is_empty())
    }

    fn limits(&self, case: &Case<'_>) -> Vec<&Limit> {
        let view = self.view(case.resource);
        let applies = |limit: &&Limit| view.limits_in(Some(case.home)).any(|it| std::ptr::eq(it, *limit));
        self.rules.limits.iter().chain([&self.rules.nothing]).filter(applies).collect()
    }
}

impl<'a> Case<'a> {
    fn of(write: &'a RequestInfo, name: &'a str) -> Self {
        let (home, key) = match write.namespace.as_str() {
            _ if write.is("", "namespaces") => (name, name),
            "" => ("", name),
            namespace => (namespace, namespace),
        };
        Self { resource: write, home, key }
    }
}

/// Whether `test` holds in any of the cases that `shards` can tell apart.
fn any_case(shards: &[&Shard], test: impl Fn(&Case<'_>) -> bool) -> bool {
    let mut clusters = BTreeSet::new();
    for rules in shards.iter().map(|shard| &shard.rules) {
        let keyed = rules.limits.iter().flat_map(|it| &it.on_cluster).flat_map(|it| &it.values);
        let listed =
            rules.limits.iter().map(|it| &it.clusters).chain(rules.shared.iter().map(|it| &it.clusters));
        clusters.extend(keyed.chain(listed.flatten()).map(String::as_str).filter(|it| *it != ANY));
    }
    let other = (!clusters.is_empty()).then_some(OTHER);
    clusters.insert(HOME);
    clusters.into_iter().chain(other).any(|cluster| any_case_in(cluster, shards, &test))
}

fn any_case_in(cluster: &str, shards: &[&Shard], test: impl Fn(&Case<'_>) -> bool) -> bool {
    let mut groups = BTreeSet::from([OTHER]);
    let mut resources = BTreeSet::from([OTHER]);
    let mut names = BTreeSet::from([OTHER]);
    for rules in shards.iter().map(|shard| &shard.rules) {
        let targets =
            rules.limits.iter().map(|it| &it.targets).chain(rules.shared.iter().map(|it| &it.targets));
        for target in targets.flatten() {
            groups.insert(&target.group);
            resources.insert(&target.resource);
        }
        let limited = rules.limits.iter().flat_map(|it| &it.on_namespace).flat_map(|it| &it.values);
        let shared = rules.shared.iter().flat_map(|it| &it.namespaces);
        names.extend(limited.chain(shared).chain([&rules.own_namespace]).map(String::as_str));
    }
    names.retain(|name| ![ANY, ""].contains(name));
    let mentioned = groups.iter().flat_map(|group| resources.iter().map(move |resource| (*group, *resource)));
    let special = ["namespaces", "secrets", "configmaps"].map(|resource| ("", resource));
    mentioned.filter(|(group, resource)| *group != ANY && *resource != ANY).chain(special).any(
        |(group, plural)| {
            let resource = &listing(group, plural).in_cluster(cluster);
            // A shard does not say whether a resource is cluster-scoped.
            let may_be_homeless = !special.contains(&(group, plural));
            names.iter().any(|key| {
                test(&Case { resource, home: key, key })
                    || may_be_homeless && test(&Case { resource, home: "", key })
            })
        },
    )
}

fn listing(group: &str, resource: &str) -> RequestInfo {
    RequestInfo { group: group.to_owned(), resource: resource.to_owned(), ..RequestInfo::to(Verb::List) }
}

impl<'a> Region<'a> {
    fn of(limits: &[&'a Limit], case: &Case<'_>) -> Self {
        let labels = limits.iter().flat_map(|limit| &limit.on_labels).collect();
        if case.key != OTHER {
            let is_admitted = limits.iter().all(|limit| limit.admits(case.key));
            return Self { is_admitted, hashes: u32::MAX, buckets: Buckets::ALL, labels };
        }
        Self {
            is_admitted: limits.iter().flat_map(|limit| &limit.on_namespace).all(|it| it.holds(Some(OTHER))),
            hashes: limits.iter().fold(u32::MAX, |hashes, limit| hashes & limit.hashes),
            buckets: limits.iter().fold(Buckets::ALL, |buckets, limit| buckets & limit.buckets),
            labels,
        }
    }

    fn is_inhabited(&self) -> bool {
        self.is_admitted
            && self.hashes != 0
            && self.buckets != !Buckets::ALL
            && self.labels.iter().all(|requirement| self.allows(requirement, true))
    }

    /// Whether it has an object that `other` lacks.
    fn escapes(&self, other: &Self) -> bool {
        self.is_inhabited()
            && (!other.is_admitted
                || self.hashes & !other.hashes != 0
                || self.buckets & other.buckets != self.buckets
                || other.labels.iter().any(|requirement| self.allows(requirement, false)))
    }

    /// Whether its labels allow a value for which `requirement` has this `outcome`.
    fn allows(&self, requirement: &Requirement, outcome: bool) -> bool {
        let own = || self.labels.iter().copied().filter(|it| it.key == requirement.key);
        let mentioned = own().chain([requirement]).flat_map(|it| &it.values).map(|it| Some(it.as_str()));
        let mut values = mentioned.chain([None, Some(OTHER)]);
        values.any(|value| requirement.holds(value) == outcome && own().all(|it| it.holds(value)))
    }
}

fn same_labels(one: &[&Limit], other: &[&Limit]) -> bool {
    let terms = |limits: &[&Limit]| -> BTreeSet<String> {
        limits.iter().flat_map(|limit| &limit.on_labels).map(ToString::to_string).collect()
    };
    terms(one) == terms(other)
}
