//! Warns of rules that others keep from doing their job.

use std::sync::Arc;

use kube::ResourceExt;

use super::{Guards, Rule};
use crate::problem::{Field, Problems};
use crate::request::{RequestInfo, Verb};
use crate::resource::names::{self, ANY};
use crate::resource::{CircuitBreaker, TriggerPolicy, title};
use crate::rule::Pattern;

/// A rule that loses this many of its sample requests has far too many values for more to be worth trying.
const MAX_SAMPLES: usize = 4096;

/// Judges each rule beside those that surely apply to the same pods.
pub(super) fn warn(breakers: &[CircuitBreaker], problems: &mut Problems) {
    let enabled = || breakers.iter().filter(|it| !it.is_disabled());
    let mut pending: Vec<&CircuitBreaker> = enabled().collect();
    while let Some(&first) = pending.first() {
        let is_beside = |it: &&CircuitBreaker| it.metadata.namespace == first.metadata.namespace;
        let selects_alike = |it: &&CircuitBreaker| it.spec.selector == first.spec.selector;
        let together =
            enabled().filter(|it| is_beside(it) && (selects_alike(it) || it.spec.selector.is_none()));
        let guards = Guards::compile(together);
        for breaker in pending.extract_if(.., |it| is_beside(&&**it) && selects_alike(&&**it)) {
            let (name, mut object) = (breaker.name_any(), problems.on(title(breaker)));
            for (index, rule) in guards.rules.iter().filter(|rule| rule.breaker == name).enumerate() {
                guards.judge(rule, &mut object.item("spec.rateLimitings", index));
            }
        }
    }
}

impl Guards {
    fn judge(&self, rule: &Arc<Rule>, at: &mut Field<'_>) {
        let mut beaten_by = None;
        let mut requests = rule.patterns.iter().flat_map(samples).take(MAX_SAMPLES);
        let always_beaten = requests.all(|request| {
            beaten_by = self.beater(rule, &request);
            beaten_by.is_some()
        });
        if let Some(other) = beaten_by.filter(|_| always_beaten) {
            return at.warn(format!(
                "is shadowed: every request that it matches is decided by another, such as {other}"
            ));
        }
        if let Some((other, request)) = self.accidental_override(rule) {
            at.warn(format!(
                "is shadowed for {request}: {other} is more specific there, though it names no verb; \
                 list that rule's verbs, or name the same resources here"
            ));
        }
    }

    /// The rule that leaves `rule` no say in `request`.
    fn beater(&self, rule: &Rule, request: &RequestInfo) -> Option<&Arc<Rule>> {
        let applying = self.applying(request);
        let mut others = applying.iter().map(|it| it.rule).filter(|it| it.id != rule.id);
        if applying.iter().all(|it| it.rule.id != rule.id) {
            return others.next();
        }
        // Equally specific rules all apply: nothing adds to a ForceOpened, and a ForceClosed exempts from nothing.
        others.filter(|it| !it.audit).find(|other| match rule.trigger {
            TriggerPolicy::ForceOpened => false,
            TriggerPolicy::ForceClosed => other.trigger != TriggerPolicy::ForceClosed,
            _ => other.trigger == TriggerPolicy::ForceOpened,
        })
    }

    /// A general rate limit on some resources lifts a limit on, say, all deletes for them. Few mean that.
    fn accidental_override(&self, rule: &Rule) -> Option<(&Arc<Rule>, RequestInfo)> {
        let verbs: Vec<Verb> = rule.patterns.iter().flat_map(|it| &it.verbs).flatten().copied().collect();
        if rule.audit || rule.trigger == TriggerPolicy::ForceClosed || verbs.is_empty() {
            return None;
        }
        let general = self.rules.iter().filter(|it| it.has_bucket() && !it.audit && it.id != rule.id);
        general.into_iter().find_map(|other| {
            let patterns = other.patterns.iter().filter(|it| it.verbs.contains(&None));
            let mut requests =
                patterns.flat_map(samples).take(MAX_SAMPLES).filter(|it| verbs.contains(&it.verb));
            let lost = |request: &RequestInfo| {
                rule.patterns.iter().any(|it| it.matches(request))
                    && self.beater(rule, request).is_some_and(|it| it.id == other.id)
            };
            requests.find(lost).map(|request| (other, request))
        })
    }
}

/// A request for each combination of a pattern's values. `*` stays, as a value that no pattern names.
fn samples(pattern: &Pattern) -> impl Iterator<Item = RequestInfo> {
    let verbs =
        Verb::NAMED.into_iter().filter(|verb| pattern.verbs.iter().any(|it| it.is_none_or(|it| it == *verb)));
    pattern.targets.iter().flat_map(move |target| {
        let verbs = verbs.clone();
        let group =
            names::only_group_of(&target.resource).filter(|_| target.group == ANY).unwrap_or(&target.group);
        let places = pattern
            .namespaces
            .iter()
            .flat_map(|namespace| pattern.names.iter().map(move |name| (namespace, name)));
        places.flat_map(move |(namespace, name)| {
            verbs.clone().map(move |verb| RequestInfo {
                verb,
                group: group.to_owned(),
                version: String::new(),
                resource: target.resource.clone(),
                subresource: target.subresource.clone(),
                namespace: namespace.clone(),
                name: if name == ANY { String::new() } else { name.clone() },
            })
        })
    })
}
