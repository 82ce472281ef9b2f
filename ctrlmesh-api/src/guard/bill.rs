//! Which rules apply to a request, and what it owes each.

use std::sync::Arc;

use super::objects::{Object, TRACKED_OBJECTS};
use super::{Guards, Rule};
use crate::request::{RequestInfo, Verb};
use crate::resource::TriggerPolicy;
use crate::rule::{Pattern, Specificity, is_eviction};

/// What a request costs. It is paid whole, or not at all.
#[derive(Clone, Debug, Default)]
pub struct Bill {
    pub(super) lines: Vec<Line>,
    /// Whose buckets pay; empty for those of the pod's own cluster.
    pub(super) cluster: String,
    /// Counting was given up, since the bill could not be paid anyway.
    pub(super) is_incomplete: bool,
}

/// What a request owes one rule.
#[derive(Clone, Debug)]
pub(super) struct Line {
    pub rule: Arc<Rule>,
    /// Tokens from the rule's own bucket.
    pub tokens: u32,
    /// Objects that pay a token each from their own.
    pub objects: Vec<Object>,
    /// Why the cost is not known.
    pub uncounted: Option<String>,
}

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
    /// Whether any rule matches `request`, or would for an object of the right name.
    pub fn may_apply(&self, request: &RequestInfo) -> bool {
        self.reaching(request).next().is_some()
    }

    /// Whether the bill depends on the object's name, which a create has in its body.
    pub fn needs_name(&self, request: &RequestInfo) -> bool {
        self.reaching(request).any(|(rule, pattern)| rule.per_object || pattern.has_names())
    }

    /// What `request` costs. A deletecollection's objects are added with [`Self::add_object`].
    pub fn bill(&self, request: &RequestInfo) -> Bill {
        let mut bill = Bill { cluster: request.cluster.clone(), ..Bill::default() };
        for applying in self.applying(request) {
            let line = bill.line(applying.rule);
            if request.verb != Verb::DeleteCollection || !applying.pattern.covers_deletes() {
                line.add(|| Object::of(request));
            }
        }
        bill
    }

    /// The rules for which a deletecollection's objects must be counted.
    pub fn counting<'a>(&'a self, request: &'a RequestInfo) -> Vec<&'a Arc<Rule>> {
        if request.verb != Verb::DeleteCollection {
            return Vec::new();
        }
        let whole = self.applying(request).into_iter().map(|it| (it.rule, it.pattern));
        (whole.chain(self.reaching(request).filter(|(_, pattern)| pattern.has_names())))
            .filter(|(rule, pattern)| pattern.covers_deletes() && rule.trigger != TriggerPolicy::ForceClosed)
            .map(|(rule, _)| rule)
            .collect()
    }

    /// Adds one object of a deletecollection, given as that request with the object's namespace and name.
    pub fn add_object(&self, bill: &mut Bill, object: &RequestInfo) {
        for applying in self.applying(object).into_iter().filter(|it| it.pattern.covers_deletes()) {
            bill.line(applying.rule).add(|| Object::of(object));
        }
    }

    pub(super) fn matching(&self, request: &RequestInfo) -> Vec<Match<'_>> {
        let matching = self.index.candidates(request, Some(&request.name)).filter_map(|(rule, position)| {
            let rule = &self.rules[rule];
            let pattern = &rule.patterns[position];
            Some(Match { rule, position, pattern, specificity: pattern.specificity(request)? })
        });
        matching.collect()
    }

    /// The most specific matches, one for each rule.
    pub(super) fn applying(&self, request: &RequestInfo) -> Vec<Match<'_>> {
        let matching = self.matching(request);
        let mut applying = closest(&matching, Match::rank);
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

    fn reaching<'a>(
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

impl Bill {
    /// Whether no rule applies.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Whether a rule applies that is not under Audit.
    pub fn is_enforced(&self) -> bool {
        self.lines.iter().any(|line| !line.rule.audit)
    }

    /// Whether even full buckets could not pay it, so that counting on is a waste.
    pub fn is_unpayable(&self) -> bool {
        self.lines.iter().filter(|line| !line.rule.audit).any(|line| {
            line.rule.trigger != TriggerPolicy::ForceClosed
                && (line.tokens > line.rule.rate.burst || line.uncounted.is_some())
        })
    }

    /// Notes that the objects which `rule` charges for could not be counted.
    pub fn mark_uncounted(&mut self, rule: &Arc<Rule>, why: &str) {
        self.line(rule).uncounted = Some(why.to_owned());
    }

    /// Notes that counting stopped at [`Self::is_unpayable`]. If an edit then loosens the rule, part of a
    /// count must not pass for all of it.
    pub fn mark_incomplete(&mut self) {
        self.is_incomplete = true;
    }

    pub(super) fn line(&mut self, rule: &Arc<Rule>) -> &mut Line {
        let position = self.lines.iter().position(|line| line.rule.id == rule.id).unwrap_or(self.lines.len());
        if position == self.lines.len() {
            self.lines.push(Line { rule: Arc::clone(rule), tokens: 0, objects: Vec::new(), uncounted: None });
        }
        &mut self.lines[position]
    }
}

impl Line {
    pub fn add(&mut self, object: impl FnOnce() -> Object) {
        if !self.rule.per_object {
            self.tokens = self.tokens.saturating_add(1);
        } else if self.objects.len() < TRACKED_OBJECTS {
            self.objects.push(object());
        } else if self.uncounted.is_none() {
            self.uncounted = Some(format!("a perObject rule tracks only {TRACKED_OBJECTS}"));
        }
    }
}
