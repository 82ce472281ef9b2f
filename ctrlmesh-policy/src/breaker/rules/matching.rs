//! Finds the rules that match a request, and picks the most specific of them, which are the ones that apply.

use std::sync::Arc;

use ctrlmesh_api::resource::TriggerPolicy;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::Labels;

use super::breaker_rules::BreakerRules;
use super::rule::BreakerRule;
use crate::request_pattern::{MatchSpecificity, RequestPattern, is_eviction};

/// A pattern that matches a request, with the rule that it belongs to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PatternMatch<'a> {
    pub rule: &'a Arc<BreakerRule>,
    /// The pattern's position in `resourceRules`.
    pub position: usize,
    pub pattern: &'a RequestPattern,
    pub specificity: MatchSpecificity,
}

impl BreakerRules {
    /// Every pattern that matches `request`, however specific.
    pub(crate) fn matching(&self, request: &RequestInfo) -> Vec<PatternMatch<'_>> {
        let matching = self.index.candidates(request, Some(&request.name)).filter_map(|(rule, position)| {
            let rule = &self.rules[rule];
            let pattern = &rule.patterns[position];
            let mut specificity = pattern.specificity(request)?;
            specificity.labels = rule.object_selector.is_some();
            Some(PatternMatch { rule, position, pattern, specificity })
        });
        matching.collect()
    }

    /// The most specific matches for an object with `labels`, one for each rule. If the labels are not known, a rule
    /// that depends on them applies too, but overrides no other rule.
    pub(crate) fn applying(&self, request: &RequestInfo, labels: Option<&Labels>) -> Vec<PatternMatch<'_>> {
        most_specific(self.matching(request), request, labels)
    }

    /// Every pattern that would match `request` if its object had the right name.
    pub(crate) fn matching_any_name<'a>(
        &'a self,
        request: &'a RequestInfo,
    ) -> impl Iterator<Item = (&'a Arc<BreakerRule>, &'a RequestPattern)> {
        (self.index.candidates(request, None))
            .map(|(rule, position)| (&self.rules[rule], &self.rules[rule].patterns[position]))
            .filter(|(_, pattern)| pattern.matches_but_for_name(request))
    }
}

impl PatternMatch<'_> {
    fn rank(&self) -> (bool, MatchSpecificity) {
        (self.rule.audit, self.specificity)
    }
}

/// What [`BreakerRules::applying`] gives if only the patterns of `matching` compete.
pub(crate) fn most_specific<'a>(
    mut matching: Vec<PatternMatch<'a>>,
    request: &RequestInfo,
    labels: Option<&Labels>,
) -> Vec<PatternMatch<'a>> {
    matching.retain(|it| labels.is_none_or(|labels| it.rule.selects(labels)));
    let uncertain: Vec<_> =
        matching.extract_if(.., |it| labels.is_none() && it.rule.has_selectors()).collect();
    let mut applying = most_specific_by(&matching, PatternMatch::rank);
    applying.extend(uncertain.into_iter().filter(|it| it.rule.trigger != TriggerPolicy::ForceClosed));
    // A rule on creating pods matches an eviction by accident, and one on deletecollection counts only calls.
    // Neither may lift the limit on deletes.
    if is_eviction(request) || request.verb == Verb::DeleteCollection {
        let meant = |it: &PatternMatch<'_>| it.pattern.covers_deletes() || it.specificity.subresource;
        applying.extend(most_specific_by(
            &matching.into_iter().filter(meant).collect::<Vec<_>>(),
            PatternMatch::rank,
        ));
    }
    applying.sort_by_key(|it| (it.rule.id, !it.pattern.covers_deletes()));
    applying.dedup_by_key(|it| it.rule.id);
    applying
}

/// The most specific of `matching`. `rank` says whether a match is under Audit, and how specific it is. An Audit rule
/// is ranked as if it were enforced, but never overrides one that is.
pub(super) fn most_specific_by<T: Copy, K: Ord>(matching: &[T], rank: impl Fn(&T) -> (bool, K)) -> Vec<T> {
    let of_all = matching.iter().map(|it| rank(it).1).max();
    let of_enforced = matching.iter().map(&rank).filter(|(audit, _)| !audit).map(|(_, it)| it).max();
    let wins = |it: &&T| {
        let (audit, specificity) = rank(it);
        Some(specificity) == *if audit { &of_all } else { &of_enforced }
    };
    matching.iter().filter(wins).copied().collect()
}
