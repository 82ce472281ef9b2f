//! Which rules apply to a request and why, for `ctrlmesh explain`.

use serde::Serialize;

use super::bill::Match;
use super::{Guards, Rule};
use crate::lock::NamedLock;
use crate::request::RequestInfo;
use crate::resource::TriggerPolicy;

/// What a pod's CircuitBreakers make of one request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Explanation {
    /// What concerns the request beyond any one rule: `spec.writes`, or that it is about a leader lock.
    pub notes: Vec<String>,
    /// Every rule that matches, those that apply first.
    pub rules: Vec<RuleMatch>,
}

/// One rule that matches a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RuleMatch {
    /// The CircuitBreaker's name.
    pub breaker: String,
    /// The rule's name.
    pub rule: String,
    /// Whether it has a say in the request.
    pub applies: bool,
    /// Why it has, or has not.
    pub why: String,
    /// What it does where it applies.
    pub effect: String,
}

impl Guards {
    /// Explains `request`, which is about the pod's own `lock` if there is one.
    pub fn explain(&self, request: &RequestInfo, lock: Option<&NamedLock>) -> Explanation {
        let notes = self.explain_writes(request, lock);
        if lock.is_some() && !request.is_lease() {
            return Explanation { notes, rules: Vec::new() };
        }
        let applying = self.applying(request);
        let mut others = self.matching(request);
        others.retain(|it| applying.iter().all(|winner| winner.rule.id != it.rule.id));
        others.sort_by_key(|it| (it.rule.id, std::cmp::Reverse(it.specificity)));
        others.dedup_by_key(|it| it.rule.id);
        let winner = applying.iter().min_by_key(|it| it.rule.audit);
        let applies = applying.iter().map(|it| describe(it, true, "and no enforced rule is more specific"));
        let loses = others.iter().zip(std::iter::repeat(winner)).filter_map(|(it, winner)| {
            let winner = winner?;
            Some(describe(it, false, &format!("but {} {}", winner.rule, winner.specificity)))
        });
        let mut rules: Vec<RuleMatch> = applies.chain(loses).collect();
        rules.sort_by(|a, b| (!a.applies, &a.breaker, &a.rule).cmp(&(!b.applies, &b.breaker, &b.rule)));
        Explanation { notes, rules }
    }
}

fn describe(found: &Match<'_>, applies: bool, rest: &str) -> RuleMatch {
    RuleMatch {
        breaker: found.rule.breaker.clone(),
        rule: found.rule.name.clone(),
        applies,
        why: format!("resourceRules[{}] {}, {rest}", found.position, found.specificity),
        effect: effect(found.rule),
    }
}

pub(super) fn effect(rule: &Rule) -> String {
    let each = if rule.per_object { " for each object" } else { "" };
    let interval = std::time::Duration::from_nanos(rule.rate.interval);
    let allows =
        format!("allows {} at once and {} every {interval:?}{each}", rule.rate.burst, rule.rate.limit);
    let effect = match (rule.trigger, rule.window) {
        (TriggerPolicy::ForceOpened, _) => "refuses every request".to_owned(),
        (TriggerPolicy::ForceClosed, _) => "refuses nothing".to_owned(),
        (TriggerPolicy::LimiterOnly, _) => format!("{allows}, and refuses the excess"),
        (TriggerPolicy::Normal, Some(window)) => format!("{allows}, then opens for {window:?}"),
        (TriggerPolicy::Normal, None) => format!("{allows}, then opens until it is reset"),
    };
    if rule.audit { format!("only logs (Audit); if enforced, it {effect}") } else { effect }
}
