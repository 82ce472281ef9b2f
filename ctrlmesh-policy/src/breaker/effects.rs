//! Which rules care about what a write does beyond its own verb: what it creates, and what Kubernetes removes for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use ctrlmesh_api::resource::TriggerPolicy;
use ctrlmesh_api::resource::names::{ANY, only_group_of};
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::Labels;

use super::bill::{Bill, Line, Removal};
use super::matching::most_specific;
use super::objects::Object;
use super::workload::Workload;
use super::{Guards, Rule};
use crate::rule::{Pattern, is_eviction};

/// Resources whose objects are deleted often and own nothing of a user's, so their dependents are not looked for.
const LEAVES: [(&str, &str); 14] = [
    ("", "pods"),
    ("", "events"),
    ("", "endpoints"),
    ("events.k8s.io", "events"),
    ("discovery.k8s.io", "endpointslices"),
    ("apps", "controllerrevisions"),
    ("coordination.k8s.io", "leases"),
    ("", "persistentvolumes"),
    ("storage.k8s.io", "volumeattachments"),
    ("certificates.k8s.io", "certificatesigningrequests"),
    ("rbac.authorization.k8s.io", "roles"),
    ("rbac.authorization.k8s.io", "rolebindings"),
    ("rbac.authorization.k8s.io", "clusterroles"),
    ("rbac.authorization.k8s.io", "clusterrolebindings"),
];

/// What Kubernetes removes along with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cascade {
    /// All that the Namespace holds.
    Namespace,
    /// All the objects of the CustomResourceDefinition.
    Definition,
    /// The workload's pods and claims, and its other dependents.
    Workload(Workload),
    /// The objects that name it as their owner.
    Dependents,
}

impl Cascade {
    /// What goes with an object of the resource that `request` is about.
    pub fn of(request: &RequestInfo) -> Option<Self> {
        if request.is("", "namespaces") {
            Some(Self::Namespace)
        } else if request.is("apiextensions.k8s.io", "customresourcedefinitions") {
            Some(Self::Definition)
        } else if LEAVES.iter().any(|(group, resource)| request.is(group, resource)) {
            None
        } else {
            Some(Workload::of(request).map_or(Self::Dependents, Self::Workload))
        }
    }
}

impl Rule {
    /// Whether it pays for what Kubernetes removes, where `pattern` matches that.
    pub(super) fn pays_for_cascades(&self, pattern: &Pattern) -> bool {
        !self.per_object
            && match self.trigger {
                TriggerPolicy::Normal | TriggerPolicy::ForceOpened => pattern.covers_deletes(),
                // A limiter counts requests, and a cascade makes none.
                TriggerPolicy::LimiterOnly | TriggerPolicy::ForceClosed => false,
            }
    }
}

impl Guards {
    /// Whether a rule may care about what `request` does, although none matches the request itself.
    pub fn may_follow(&self, request: &RequestInfo) -> bool {
        match request.verb {
            Verb::Delete | Verb::DeleteCollection => self.meter.is_some() || self.cascade(request).is_some(),
            Verb::Update | Verb::Patch => self.watches_scaling(request) || self.watches_creation(request),
            Verb::Create => self.watches_creation(request) || (self.meter.is_some() && is_eviction(request)),
            _ => false,
        }
    }

    /// What goes with the objects that `request` deletes, if any rule may pay for that.
    pub fn cascade(&self, request: &RequestInfo) -> Option<Cascade> {
        let is_delete =
            matches!(request.verb, Verb::Delete | Verb::DeleteCollection) && request.subresource.is_empty();
        Cascade::of(request).filter(|_| is_delete && self.cascading(request).next().is_some())
    }

    /// Whether `request` may scale down a workload whose pods or claims a rule pays for.
    pub fn watches_scaling(&self, request: &RequestInfo) -> bool {
        Workload::scaled_by(request).is_some_and(|kind| !self.paying_for_workload(request, kind).is_empty())
    }

    /// Whether it matters if `request` creates its object: to a rule on `create`, or to one that would let
    /// the operator delete the object again for free.
    pub fn watches_creation(&self, request: &RequestInfo) -> bool {
        self.limits_creation(request) || self.remembers_creation(request)
    }

    /// Whether a rule on `create` may apply to `request`, should that update or apply create its object.
    pub fn limits_creation(&self, request: &RequestInfo) -> bool {
        self.has_create_rules
            && matches!(request.verb, Verb::Update | Verb::Patch)
            && request.subresource.is_empty()
            && self.reaching(&request.with_verb(Verb::Create)).any(|(_, it)| it.names_verb(Verb::Create))
    }

    /// Whether a rule may let the operator delete for free the object that `request` creates.
    pub fn remembers_creation(&self, request: &RequestInfo) -> bool {
        let spares =
            |(rule, _): (&Arc<Rule>, _)| rule.counts_effects() && !rule.own_objects_free_for.is_zero();
        let is_object = request.subresource.is_empty() && !request.is_lease() && request.is_write();
        is_object
            && (self.meter.is_some()
                || (!self.cascades.is_empty() && self.reaching(&request.with_verb(Verb::Delete)).any(spares)))
    }

    /// The rules that may pay for the objects of `resource` in `group` that Kubernetes removes for `request`.
    pub fn paying_for(&self, request: &RequestInfo, group: &str, resource: &str) -> Vec<Arc<Rule>> {
        let covering =
            self.cascading(request).filter(|(_, pattern)| pattern.covers_resource(group, resource));
        covering.map(|(rule, _)| Arc::clone(rule)).collect()
    }

    /// The rules that may pay for the pods or claims of a workload.
    pub fn paying_for_workload(&self, request: &RequestInfo, kind: Workload) -> Vec<Arc<Rule>> {
        let mut rules = self.paying_for(request, "", "pods");
        if kind == Workload::StatefulSet {
            rules.extend(self.paying_for(request, "", "persistentvolumeclaims"));
        }
        rules
    }

    /// All the rules that may pay for something that Kubernetes removes for `request`.
    pub fn paying(&self, request: &RequestInfo) -> Vec<Arc<Rule>> {
        self.cascading(request).map(|(rule, _)| Arc::clone(rule)).collect()
    }

    /// The groups and resources that those rules are about. Either can be `*`.
    pub fn paid_resources(&self, request: &RequestInfo) -> BTreeSet<(String, String)> {
        let targets = self.cascading(request).flat_map(|(_, pattern)| &pattern.targets);
        let resolved = targets.filter(|it| it.subresource.is_empty()).map(|it| {
            let builtin = only_group_of(&it.resource).filter(|_| it.group == ANY);
            (builtin.unwrap_or(&it.group).to_owned(), it.resource.clone())
        });
        resolved.collect()
    }

    /// Adds an object that Kubernetes removes because of the request.
    pub fn add_dependent(&self, bill: &mut Bill, removal: &Removal) {
        // A rule that only counts requests must not take the object from a less specific one that would pay for it.
        let mut matching = self.matching(&removal.request);
        matching.retain(|it| {
            it.rule.pays_for_cascades(it.pattern) || it.rule.trigger == TriggerPolicy::ForceClosed
        });
        let applying = most_specific(matching, &removal.request, removal.labels.as_ref());
        let rules = applying.iter().filter(|it| it.rule.pays_for_cascades(it.pattern)).map(|it| it.rule);
        for rule in rules.chain(self.metering(&removal.request)).filter(|rule| removal.costs(rule)) {
            bill.line(rule).add_removal(removal);
        }
    }

    /// Adds what the update or apply `request` owes the rules on `create`. Unless the object `is_absent`, that is
    /// charged only if the reply shows that it was created after all.
    pub fn add_creation(
        &self,
        bill: &mut Bill,
        request: &RequestInfo,
        labels: Option<&Labels>,
        is_absent: bool,
    ) {
        let create = request.with_verb(Verb::Create);
        for applying in self.applying(&create, labels) {
            let rule = applying.rule;
            if !applying.pattern.names_verb(Verb::Create) || bill.lines.iter().any(|it| it.rule.id == rule.id)
            {
                continue;
            }
            let mut line = Line { is_for_creation: true, ..Line::new(rule) };
            line.add(|| Object::of(request));
            if is_absent { &mut bill.lines } else { &mut bill.if_created }.push(line);
        }
    }

    /// The rule that counts removals for a rollout, if it counts that of `request`.
    pub(super) fn metering(&self, request: &RequestInfo) -> Option<&Arc<Rule>> {
        self.meter.as_ref().filter(|meter| meter.patterns.iter().any(|it| it.matches(request)))
    }

    /// The patterns that pay for cascades where `request` can cause one. A cluster-scoped object can own anything.
    pub(super) fn cascading<'a>(
        &'a self,
        request: &'a RequestInfo,
    ) -> impl Iterator<Item = (&'a Arc<Rule>, &'a Pattern)> {
        let own = self.cascades.iter().map(|&(rule, at)| (&self.rules[rule], &self.rules[rule].patterns[at]));
        let meter = self.meter.iter().flat_map(|rule| rule.patterns.iter().map(move |it| (rule, it)));
        own.chain(meter).filter(|(_, pattern)| pattern.covers_place(request))
    }
}
