//! Explains which rules apply to a request or an outbound call, and why, for `ctrlmesh explain`.

use std::sync::Arc;

use ctrlmesh_api::resource::TriggerPolicy;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use serde::Serialize;

use super::cost::{DeleteCascade, WorkloadKind};
use super::dry_run::{DryRunSupport, is_proxied, support};
use super::rules::{BreakerRule, BreakerRules, PatternMatch};
use crate::egress::{CompiledTrafficInterceptRule, OutboundCall, TrafficInterceptVerdict};
use crate::lock::MatchedLock;

/// How a pod's CircuitBreakers would treat one request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct BreakerExplanation {
    /// Remarks that are about no single rule: the effect of `spec.writes`, or that the request is for a leader lock.
    pub notes: Vec<String>,
    /// Every rule that matches, those that apply first.
    pub rules: Vec<RuleExplanation>,
}

/// One rule that matches a request, and whether it applies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RuleExplanation {
    /// The CircuitBreaker's name.
    pub breaker: String,
    /// The rule's name.
    pub rule: String,
    /// Whether the rule applies. One that matches does not if another is more specific.
    pub applies: bool,
    /// Why the rule applies, or does not.
    pub why: String,
    /// What the rule does to the requests that it applies to.
    pub effect: String,
}

impl BreakerRules {
    /// Explains `request`, which is about the pod's own `lock` if there is one.
    pub fn explain(&self, request: &RequestInfo, lock: Option<&MatchedLock>) -> BreakerExplanation {
        let notes = self.explain_writes(request, lock);
        if lock.is_some() && !request.is_lease() {
            return BreakerExplanation { notes, rules: Vec::new() };
        }
        let applying = self.applying(request, None);
        let mut others = self.matching(request);
        others.retain(|it| applying.iter().all(|winner| winner.rule.id != it.rule.id));
        others.sort_by_key(|it| (it.rule.id, std::cmp::Reverse(it.specificity)));
        others.dedup_by_key(|it| it.rule.id);
        let winner = applying.iter().min_by_key(|it| it.rule.audit);
        let by_labels = others.extract_if(.., |it| it.rule.has_selectors()).collect::<Vec<_>>();
        let applies = applying.iter().chain(&by_labels).map(|it| match it.rule.has_selectors() {
            true => describe(it, true, "if the object's labels match and no enforced rule is more specific"),
            false => describe(it, true, "and no enforced rule is more specific"),
        });
        let loses = others.iter().zip(std::iter::repeat(winner)).filter_map(|(it, winner)| {
            let winner = winner?;
            Some(describe(it, false, &format!("but {} {}", winner.rule, winner.specificity)))
        });
        let mut rules: Vec<RuleExplanation> = applies.chain(loses).collect();
        for indirect in self.explain_effects(request) {
            match rules.iter_mut().find(|it| (&it.breaker, &it.rule) == (&indirect.breaker, &indirect.rule)) {
                Some(direct) if direct.applies => direct.why += &format!("; {}", indirect.why),
                Some(overridden) => *overridden = indirect,
                None => rules.push(indirect),
            }
        }
        rules.sort_by(|a, b| (!a.applies, &a.breaker, &a.rule).cmp(&(!b.applies, &b.breaker, &b.rule)));
        BreakerExplanation { notes, rules }
    }

    /// The rules that pay for what `request` may create, or make Kubernetes remove.
    fn explain_effects(&self, request: &RequestInfo) -> Vec<RuleExplanation> {
        let of_workload = |kind| self.paying_for_workload(request, kind);
        let (paying, what) = match self.cascade(request) {
            Some(DeleteCascade::Namespace) => {
                (self.cascade_rules(request), "each of its objects in the Namespace")
            }
            Some(DeleteCascade::Definition) => match request.name.split_once('.') {
                Some((resource, group)) => {
                    (self.cascade_rules_for(request, group, resource), "each of the CRD's objects")
                }
                None => (self.cascade_rules(request), "each of its objects that the CRD defines"),
            },
            Some(DeleteCascade::Workload(kind)) => {
                (of_workload(kind), "each pod or claim that goes with the workload, unless they are orphaned")
            }
            Some(DeleteCascade::Dependents) => (
                self.cascade_rules(request),
                "each of its objects that this one owns, unless they are orphaned",
            ),
            None => (
                WorkloadKind::scaled_by(request).map(of_workload).unwrap_or_default(),
                "each pod or claim that goes if this lowers the replicas",
            ),
        };
        let mut found: Vec<_> =
            paying.into_iter().map(|rule| (rule, format!("it pays for {what}"))).collect();
        if self.limits_creation(request) {
            let applying = self.applying(&request.with_verb(Verb::Create), None).into_iter();
            let why = "an apply or an update that creates the object is a create";
            let creates = applying.filter(|it| it.pattern.names_verb(Verb::Create));
            found.extend(creates.map(|it| (it.rule.clone(), why.to_owned())));
        }
        found.retain(|(rule, _)| !rule.is_removal_counter());
        found.sort_by_key(|(rule, _)| rule.id);
        found.dedup();
        let describe = |(rule, why): (Arc<BreakerRule>, String)| RuleExplanation {
            breaker: rule.breaker.clone(),
            rule: rule.name.clone(),
            applies: true,
            why,
            effect: effect(&rule),
        };
        found.into_iter().map(describe).collect()
    }

    /// Explains a call to an outside host.
    pub fn explain_outbound(&self, call: &OutboundCall<'_>) -> BreakerExplanation {
        let note = match (
            self.egress_permission(call),
            CompiledTrafficInterceptRule::callback(&self.traffic_rules, call),
        ) {
            (Err(refusal), _) => {
                return BreakerExplanation {
                    notes: vec![format!("it is refused: {refusal}")],
                    rules: Vec::new(),
                };
            }
            (_, TrafficInterceptVerdict::Allowed(rule)) => {
                Some(format!("{rule} allows it, to the addresses of that name alone"))
            }
            _ => None,
        };
        let rules = self.outbound_rules(call).into_iter().map(|(rule, position)| RuleExplanation {
            breaker: rule.breaker.clone(),
            rule: rule.name.clone(),
            applies: true,
            why: format!("restRules[{position}] matches, and no enforced rule is more specific"),
            effect: effect(rule),
        });
        BreakerExplanation { notes: Vec::from_iter(note), rules: rules.collect() }
    }

    fn explain_writes(&self, request: &RequestInfo, lock: Option<&MatchedLock>) -> Vec<String> {
        let mut notes = Vec::new();
        let is_exempt = lock.is_some() && !request.is_lease();
        if is_exempt {
            notes.push("this is the leader lock, which no rule applies to".to_owned());
        } else if request.is_for_election() {
            notes.push(format!("only a rule that names {} applies to this", request.resource));
        }
        let lock = lock.filter(|it| it.is_shadows_own()).map(|it| &it.lock);
        if let Some(by) = self.paused_by(Some(request)).filter(|_| request.is_write() && !is_exempt) {
            notes.push(format!("CircuitBreaker {by} has writes: Paused, so this is refused"));
        } else if let Some(cause) = self.dry_run_cause().filter(|_| request.is_write() || is_proxied(request))
        {
            let outcome = match (lock, support(Some(request))) {
                (Some(lock), _) => format!("really written, as {}", lock.renamed),
                (None, DryRunSupport::Yes) => "sent as a dry run".to_owned(),
                (None, DryRunSupport::UnlessAggregated) => {
                    "sent as a dry run, or refused if its API is aggregated".to_owned()
                }
                (None, DryRunSupport::No(why)) => format!("refused: {why}"),
            };
            notes.push(format!("{cause}, so this is {outcome}"));
        }
        notes
    }
}

fn describe(found: &PatternMatch<'_>, applies: bool, rest: &str) -> RuleExplanation {
    RuleExplanation {
        breaker: found.rule.breaker.clone(),
        rule: found.rule.name.clone(),
        applies,
        why: format!("resourceRules[{}] {}, {rest}", found.position, found.specificity),
        effect: effect(found.rule),
    }
}

fn effect(rule: &BreakerRule) -> String {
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
