//! Prices what a request itself does: the request, and the objects that it deletes.

use std::sync::Arc;

use ctrlmesh_api::resource::TriggerPolicy;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::Labels;

use super::object_key::ObjectKey;
use super::removal::ObjectRemoval;
use super::request_cost::{TokenCost, UNKNOWN_UID};
use crate::breaker::rules::{BreakerRule, BreakerRules};
use crate::egress::OutboundCall;

impl BreakerRules {
    /// Whether any rule matches `request`, or would for an object of the right name.
    pub fn may_apply(&self, request: &RequestInfo) -> bool {
        self.matching_any_name(request).next().is_some()
    }

    /// Whether the cost depends on the object's name, which a create has in its body.
    pub fn needs_name(&self, request: &RequestInfo) -> bool {
        self.matching_any_name(request).any(|(rule, pattern)| rule.per_object || pattern.has_names())
    }

    /// Whether the cost depends on the object's labels.
    pub fn needs_labels(&self, request: &RequestInfo) -> bool {
        self.matching_any_name(request).any(|(rule, _)| rule.has_selectors())
    }

    /// Whether the cost of a delete or an eviction depends on the stored object, and not only on the request.
    pub fn needs_object(&self, request: &RequestInfo) -> bool {
        self.removal_counter_for(request).is_some()
            || self.matching_any_name(request).any(|(rule, _)| rule.counts_effects() || rule.has_selectors())
    }

    /// What `request` costs if its object's labels are not known.
    pub fn cost_of(&self, request: &RequestInfo) -> TokenCost {
        self.cost_with_labels(request, None)
    }

    /// What `request` costs. A deletecollection's objects are added with [`Self::add_object`].
    pub fn cost_with_labels(&self, request: &RequestInfo, labels: Option<&Labels>) -> TokenCost {
        let mut cost = TokenCost { cluster: request.cluster.clone(), ..TokenCost::default() };
        for applying in self.applying(request, labels) {
            if request.verb != Verb::DeleteCollection || !applying.pattern.covers_deletes() {
                cost.for_rule(applying.rule).add(|| ObjectKey::of(request));
            } else if !applying.rule.has_selectors() {
                cost.for_rule(applying.rule);
            }
        }
        cost
    }

    /// What a delete or an eviction costs for its own object.
    pub fn cost_of_removal(&self, removal: &ObjectRemoval) -> TokenCost {
        let (request, uid) = (&removal.request, Some(removal.uid.unwrap_or(UNKNOWN_UID)));
        let mut cost = TokenCost { cluster: request.cluster.clone(), target: uid, ..TokenCost::default() };
        let applying = self.applying(request, removal.labels.as_ref());
        for rule in applying.iter().map(|it| it.rule).chain(self.removal_counter_for(request)) {
            cost.add_direct(rule, &ObjectRemoval { uid, ..removal.clone() });
            cost.target_rules.extend(rule.counts_effects().then(|| Arc::clone(rule)));
        }
        cost
    }

    /// The rules for which a deletecollection's objects must be counted.
    pub fn rules_counting_objects<'a>(&'a self, request: &'a RequestInfo) -> Vec<&'a Arc<BreakerRule>> {
        if request.verb != Verb::DeleteCollection {
            return Vec::new();
        }
        let whole = self.applying(request, None).into_iter().map(|it| (it.rule, it.pattern));
        (whole.chain(self.matching_any_name(request).filter(|(_, pattern)| pattern.has_names())))
            .filter(|(rule, pattern)| pattern.covers_deletes() && rule.trigger != TriggerPolicy::ForceClosed)
            .map(|(rule, _)| rule)
            .chain(self.removal_counter_for(request))
            .collect()
    }

    /// Adds one object of a deletecollection to `cost`.
    pub fn add_object(&self, cost: &mut TokenCost, removal: &ObjectRemoval) {
        let applying = self.applying(&removal.request, removal.labels.as_ref());
        let rules = applying.iter().filter(|it| it.pattern.covers_deletes()).map(|it| it.rule);
        for rule in rules.chain(self.removal_counter_for(&removal.request)) {
            cost.add_direct(rule, removal);
        }
    }

    /// What a call to an outside host costs.
    pub fn cost_of_outbound(&self, call: &OutboundCall<'_>) -> TokenCost {
        let mut cost = TokenCost::default();
        for (rule, _) in self.outbound_rules(call) {
            cost.for_rule(rule).add(|| ObjectKey::of_outbound(call));
        }
        cost
    }
}
