//! Which rules apply to a request.

use std::sync::Arc;

use ctrlmesh_api::resource::TriggerPolicy;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::Labels;

use super::{Guards, Rule};
use crate::rule::{Pattern, Specificity, is_eviction};

/// A pattern that matches a request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Match<'a> {
    pub rule: &'a Arc<Rule>,
    /// Its position in `resourceRules`.
    pub position: usize,
    pub pattern: &'a Pattern,
    pub specificity: Specificity,
}

impl Guards {
    pub(super) fn matching(&self, request: &RequestInfo) -> Vec<Match<'_>> {
        let matching = self.index.candidates(request, Some(&request.name)).filter_map(|(rule, position)| {
            let rule = &self.rules[rule];
            let pattern = &rule.patterns[position];
            let mut specificity = pattern.specificity(request)?;
            specificity.labels = rule.object_selector.is_some();
            Some(Match { rule, position, pattern, specificity })
        });
        matching.collect()
    }

    /// The most specific matches for an object with `labels`, one for each rule. If the labels are not known,
    /// a rule that depends on them limits the request, but takes it from no other rule.
    pub(super) fn applying(&self, request: &RequestInfo, labels: Option<&Labels>) -> Vec<Match<'_>> {
        most_specific(self.matching(request), request, labels)
    }

    pub(super) fn reaching<'a>(
        &'a self,
        request: &'a RequestInfo,
    ) -> impl Iterator<Item = (&'a Arc<Rule>, &'a Pattern)> {
        (self.index.candidates(request, None))
            .map(|(rule, position)| (&self.rules[rule], &self.rules[rule].patterns[position]))
            .filter(|(_, pattern)| pattern.matches_but_for_name(request))
    }
}

impl Match<'_> {
    fn rank(&self) -> (bool, Specificity) {
        (self.rule.audit, self.specificity)
    }
}

/// What [`Guards::applying`] gives if only the patterns of `matching` compete.
pub(super) fn most_specific<'a>(
    mut matching: Vec<Match<'a>>,
    request: &RequestInfo,
    labels: Option<&Labels>,
) -> Vec<Match<'a>> {
    matching.retain(|it| labels.is_none_or(|labels| it.rule.selects(labels)));
    let uncertain: Vec<_> =
        matching.extract_if(.., |it| labels.is_none() && it.rule.has_selectors()).collect();
    let mut applying = closest(&matching, Match::rank);
    applying.extend(uncertain.into_iter().filter(|it| it.rule.trigger != TriggerPolicy::ForceClosed));
    // A rule on creating pods matches an eviction by accident, and one on deletecollection counts only calls.
    // Neither may lift the limit on deletes.
    if is_eviction(request) || request.verb == Verb::DeleteCollection {
        let meant = |it: &Match<'_>| it.pattern.covers_deletes() || it.specificity.subresource;
        applying.extend(closest(&matching.into_iter().filter(meant).collect::<Vec<_>>(), Match::rank));
    }
    applying.sort_by_key(|it| (it.rule.id, !it.pattern.covers_deletes()));
    applying.dedup_by_key(|it| it.rule.id);
    applying
}

/// Those of `matching` that apply. `rank` says whether one is under Audit, and how close it is. An Audit rule is
/// judged as if it were enforced, but takes no request away from one that is.
pub(super) fn closest<T: Copy, K: Ord>(matching: &[T], rank: impl Fn(&T) -> (bool, K)) -> Vec<T> {
    let of_all = matching.iter().map(|it| rank(it).1).max();
    let of_enforced = matching.iter().map(&rank).filter(|(audit, _)| !audit).map(|(_, it)| it).max();
    let wins = |it: &&T| {
        let (audit, closeness) = rank(it);
        Some(closeness) == *if audit { &of_all } else { &of_enforced }
    };
    matching.iter().filter(wins).copied().collect()
}
