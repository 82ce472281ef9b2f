//! Compiles CircuitBreakers into [`BreakerRules`], and reports each field that cannot be compiled.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ctrlmesh_api::resource::{
    CircuitBreaker, RateLimitingSpec, RecoverType, ResourceRule, RuleEnforcement, TriggerPolicy, WriteMode,
    keys,
};
use ctrlmesh_api::spelling::closest;
use ctrlmesh_wire::problem::{FieldReporter, ValidationProblems};
use ctrlmesh_wire::request::Verb;
use kube::ResourceExt;

use super::backlog_annotation::allowed_backlog;
use super::breaker_rules::BreakerRules;
use super::bucket_rate::BucketRate;
use super::rule::BreakerRule;
use crate::breaker::digest::digest;
use crate::egress::{CompiledTrafficInterceptRule, OutboundMatcher};
use crate::request_pattern::RequestPattern;

const STATUS_CODE: &str = "statusCode";
/// The default of `ownObjectsFreeFor`.
const OWN_OBJECTS_FREE_FOR: Duration = Duration::from_secs(600);

impl BreakerRules {
    /// Compiles CircuitBreakers that have passed validation.
    pub fn compile<'a>(breakers: impl IntoIterator<Item = &'a CircuitBreaker>) -> Self {
        let (mut compiled, mut reported) = (Self::default(), ValidationProblems::default());
        for breaker in breakers {
            for rule in compile_rules(breaker, &mut reported.on("")) {
                for (position, pattern) in rule.patterns.iter().enumerate() {
                    compiled.index.insert((compiled.rules.len(), position), pattern);
                    if rule.pays_for_cascades(pattern) {
                        compiled.cascades.push((compiled.rules.len(), position));
                    }
                    compiled.has_create_rules |= pattern.names_verb(Verb::Create);
                }
                compiled.rules.push(Arc::new(rule));
            }
            compiled.traffic_rules.extend(compile_traffic_rules(breaker, &mut reported.on("")));
            compiled.locks.extend(breaker.spec.leader_election_name.clone());
            match breaker.spec.writes {
                WriteMode::Allowed => {}
                WriteMode::Paused => compiled.paused_by = Some(breaker.name_any()),
                WriteMode::DryRun => {
                    compiled.dry_run_cause =
                        Some(format!("CircuitBreaker {} has writes: DryRun", breaker.name_any()))
                }
            }
        }
        compiled
    }

    /// Also counts the objects that the pod removes, as a `Normal` rule on all deletes would.
    pub fn counting_removals(self) -> Self {
        let deletes = |resources: &[&str]| ResourceRule {
            verbs: vec!["delete".to_owned()],
            resources: resources.iter().map(|it| (*it).to_owned()).collect(),
            ..ResourceRule::default()
        };
        let limiting = RateLimitingSpec {
            // Dependents are looked for only among the resources that a rule names.
            resource_rules: vec![deletes(&[]), deletes(&["pods", "persistentvolumeclaims"])],
            enforcement: RuleEnforcement::Audit,
            ..RateLimitingSpec::default()
        };
        let removal_counter =
            compile_rule(&CircuitBreaker::default(), &limiting, &mut ValidationProblems::default().on(""));
        Self { removal_counter: Some(Arc::new(removal_counter)), ..self }
    }
}

pub(super) fn compile_rules(breaker: &CircuitBreaker, spec: &mut FieldReporter<'_>) -> Vec<BreakerRule> {
    let mut names = BTreeSet::new();
    let rules = breaker.spec.rate_limitings.iter().enumerate().map(|(index, limiting)| {
        let at = &mut spec.item("rateLimitings", index);
        if limiting.name.trim().is_empty() {
            at.child("name").error("is required: refusals, metrics and stored state know a rule by it");
        } else if !names.insert(&limiting.name) {
            at.child("name").error(format!("another rule is called {:?} too; rename one", limiting.name));
        }
        compile_rule(breaker, limiting, at)
    });
    rules.collect()
}

pub(super) fn compile_traffic_rules(
    breaker: &CircuitBreaker,
    spec: &mut FieldReporter<'_>,
) -> Vec<CompiledTrafficInterceptRule> {
    let rules = breaker.spec.traffic_intercept_rules.iter().enumerate();
    rules
        .map(|(index, it)| {
            CompiledTrafficInterceptRule::compile(
                &breaker.name_any(),
                it,
                &mut spec.item("trafficInterceptRules", index),
            )
        })
        .collect()
}

fn compile_rule(
    breaker: &CircuitBreaker,
    limiting: &RateLimitingSpec,
    at: &mut FieldReporter<'_>,
) -> BreakerRule {
    if limiting.resource_rules.is_empty() && limiting.rest_rules.is_empty() {
        at.warn("never matches: it has no resourceRules; write resourceRules: [{}] for every request");
    }
    let trigger = limiting.trigger_policy.unwrap_or_default();
    validate_objects(limiting, trigger, at);
    let patterns = limiting.resource_rules.iter().enumerate();
    BreakerRule {
        breaker: breaker.name_any(),
        name: limiting.name.clone(),
        audit: limiting.enforcement == RuleEnforcement::Audit,
        code: status_code(limiting, &mut at.child("properties")),
        id: BreakerRule::id_of(&breaker.name_any(), &limiting.name),
        trigger,
        rate: rate(limiting, trigger, &mut at.child("bucket")),
        window: window(limiting, trigger, &mut at.child("recoverPolicy")),
        per_object: limiting.per_object,
        reset: breaker.annotations().get(keys::RESET).map(|value| digest(&[value.as_bytes()])),
        backlog: breaker.annotations().get(keys::RESET).map_or(0, |value| allowed_backlog(value, limiting)),
        own_objects_free_for: limiting
            .own_objects_free_for
            .as_ref()
            .map_or(OWN_OBJECTS_FREE_FOR, |it| it.get()),
        object_selector: limiting.object_selector.clone(),
        exempt_selector: limiting.exempt_selector.clone(),
        patterns: patterns
            .map(|(index, it)| RequestPattern::compile(it, &mut at.item("resourceRules", index)))
            .collect(),
        outbound: (limiting.rest_rules.iter().enumerate())
            .map(|(index, it)| OutboundMatcher::of_rest_rule(it, &mut at.item("restRules", index)))
            .collect(),
    }
}

fn validate_objects(limiting: &RateLimitingSpec, trigger: TriggerPolicy, at: &mut FieldReporter<'_>) {
    let selectors =
        [("objectSelector", &limiting.object_selector), ("exemptSelector", &limiting.exempt_selector)];
    for (field, selector) in selectors {
        let Some(selector) = selector else { continue };
        selector.validate(&mut at.child(field));
        if !limiting.rest_rules.is_empty() {
            at.child(field)
                .error("cannot apply to restRules, which have no labels; give those a rule of their own");
        }
    }
    if limiting.exempt_selector.as_ref().is_some_and(|it| it.requirements().next().is_none()) {
        at.child("exemptSelector")
            .error("is empty, so it would exempt every object; name a label, or remove it");
    }
    if limiting.own_objects_free_for.is_some() && (trigger != TriggerPolicy::Normal || limiting.per_object) {
        at.child("ownObjectsFreeFor")
            .warn("has no effect: only a Normal rule that is not perObject has free deletes");
    }
}

fn rate(limiting: &RateLimitingSpec, trigger: TriggerPolicy, at: &mut FieldReporter<'_>) -> BucketRate {
    let is_used = matches!(trigger, TriggerPolicy::Normal | TriggerPolicy::LimiterOnly);
    let Some(bucket) = &limiting.bucket else {
        if is_used {
            at.error(format!("is required for {trigger:?}, as in {{burst: 20, limit: 5, interval: 1m}}"));
        }
        return BucketRate::NONE;
    };
    let interval = u64::try_from(bucket.interval.get().as_nanos()).unwrap_or(u64::MAX);
    if is_used && interval == 0 {
        at.child("interval").error("must be longer than zero; for a bucket that never refills, use limit: 0");
    }
    if is_used && bucket.burst == 0 {
        at.child("burst").warn("is 0, so the bucket holds nothing and every request is refused");
    }
    // ForceOpened keeps its bucket, so that switching to it and back does not refill the bucket.
    if trigger == TriggerPolicy::ForceClosed || interval == 0 {
        return BucketRate::NONE;
    }
    BucketRate { burst: bucket.burst, limit: bucket.limit, interval }
}

fn window(
    limiting: &RateLimitingSpec,
    trigger: TriggerPolicy,
    at: &mut FieldReporter<'_>,
) -> Option<Duration> {
    let policy = limiting.recover_policy.as_ref()?;
    let size = policy.sleeping_window_size.as_ref().map(|it| it.get()).filter(|it| !it.is_zero());
    let at = &mut at.child("sleepingWindowSize");
    match (policy.kind, size) {
        (RecoverType::SleepingWindow, None) if trigger == TriggerPolicy::Normal => {
            at.error("is required for SleepingWindow, and must be longer than zero, as in 15m");
        }
        (RecoverType::Manual, Some(_)) => at.warn("does nothing under Manual; use type: SleepingWindow"),
        _ => {}
    }
    size.filter(|_| policy.kind == RecoverType::SleepingWindow)
}

fn status_code(limiting: &RateLimitingSpec, at: &mut FieldReporter<'_>) -> u16 {
    for key in limiting.properties.keys().filter(|key| *key != STATUS_CODE) {
        let hint = closest(key, [STATUS_CODE]).map_or("the only property is", |_| "did you mean");
        at.child(key).warn(format!("has no effect: {hint} {STATUS_CODE}"));
    }
    let Some(text) = limiting.properties.get(STATUS_CODE) else { return 429 };
    let at = &mut at.child(STATUS_CODE);
    match text.trim().parse() {
        Ok(404 | 410) => at.error("would tell the operator that the object is gone; use another code"),
        Ok(code @ 400..=599) => return code,
        _ => at.error(format!("{text:?} is not the code of a failure; use one from \"400\" to \"599\"")),
    }
    429
}
