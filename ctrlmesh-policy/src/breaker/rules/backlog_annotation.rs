//! Parses `backlog=200` or `backlog.RULE=200` in the value of the reset annotation. A backlog is a one-off allowance
//! of extra tokens, with which an operator catches up after its breaker was open.

use ctrlmesh_api::resource::{CircuitBreaker, RateLimitingSpec, TriggerPolicy};
use ctrlmesh_wire::problem::FieldReporter;

/// The word for the reset annotation that allows a backlog of `tokens` to `rule`, or to every rule.
pub fn backlog_word(rule: Option<&str>, tokens: u32) -> String {
    rule.map_or_else(|| format!("backlog={tokens}"), |rule| format!("backlog.{rule}={tokens}"))
}

/// Whether a backlog can be allowed to `rule`: it must have one bucket for all objects.
pub fn takes_backlog(rule: &RateLimitingSpec) -> bool {
    let trigger = rule.trigger_policy.unwrap_or_default();
    !rule.per_object && matches!(trigger, TriggerPolicy::Normal | TriggerPolicy::LimiterOnly)
}

/// How many tokens the annotation's value `reset` allows to `rule`. A word that names the rule wins over one that does
/// not.
pub(super) fn allowed_backlog(reset: &str, rule: &RateLimitingSpec) -> u32 {
    let meant = words(reset).filter(|(name, _)| takes_backlog(rule) && name.is_none_or(|it| it == rule.name));
    meant.max_by_key(|(name, _)| name.is_some()).and_then(|(_, tokens)| tokens.parse().ok()).unwrap_or(0)
}

/// Checks the backlog words in `reset`. It only warns, because the value is free text in which such a word may mean
/// something else.
pub(super) fn validate_backlog(reset: &str, breaker: &CircuitBreaker, at: &mut FieldReporter<'_>) {
    for (name, tokens) in words(reset) {
        let mut rules =
            breaker.spec.rate_limitings.iter().filter(|it| name.is_none_or(|name| name == it.name));
        if tokens.parse::<u32>().is_err() {
            at.warn(format!(
                "{tokens:?} is not a number of objects, so no backlog is allowed; write backlog=200"
            ));
        } else if !rules.any(takes_backlog) {
            at.warn("allows a backlog to no rule; name a Normal or LimiterOnly rule that is not perObject");
        }
    }
}

fn words(reset: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    reset.split_whitespace().filter_map(|word| match word.strip_prefix("backlog")?.rsplit_once('=')? {
        ("", tokens) => Some((None, tokens)),
        (name, tokens) => Some((Some(name.strip_prefix('.')?), tokens)),
    })
}
