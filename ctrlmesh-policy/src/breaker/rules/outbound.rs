//! Matches a call to an outside host against `trafficInterceptRules` and `restRules`.

use std::sync::Arc;

use super::breaker_rules::BreakerRules;
use super::matching::most_specific_by;
use super::rule::BreakerRule;
use crate::egress::{
    AllowedDestination, CompiledTrafficInterceptRule, OutboundCall, TrafficInterceptVerdict,
};
use crate::refusal::Refusal;

impl BreakerRules {
    /// Whether `call` may be made at all. No method is known to be harmless there, so a pause covers them all.
    pub fn egress_permission(&self, call: &OutboundCall<'_>) -> Result<AllowedDestination, Refusal> {
        let paused = self.paused_by.as_ref().map(|by| format!("CircuitBreaker {by} has writes: Paused"));
        match (
            CompiledTrafficInterceptRule::callback(&self.traffic_rules, call),
            paused.as_deref().or(self.dry_run_cause()),
        ) {
            (TrafficInterceptVerdict::Allowed(_), _) => Ok(AllowedDestination::ByName),
            (TrafficInterceptVerdict::Denied(rule), _) => {
                Err(Refusal::EgressDenied(format!("{rule} refuses {call}")))
            }
            (TrafficInterceptVerdict::LeftOut(rule), _) => {
                Err(Refusal::EgressDenied(format!("no rule allows {call}, and there is {rule}")))
            }
            (TrafficInterceptVerdict::Unlisted, Some(cause)) => {
                Err(Refusal::EgressPaused(format!("{cause}, and no Whitelist rule names {call}")))
            }
            (TrafficInterceptVerdict::Unlisted, None) => Ok(AllowedDestination::AsDialled),
        }
    }

    /// The DNS names that `trafficInterceptRules` spell out for `port`, those of Blacklists first.
    pub fn named_hosts(&self, port: u16) -> Vec<String> {
        CompiledTrafficInterceptRule::names(&self.traffic_rules, port)
    }

    /// The rules whose `restRules` match `call` most specifically, each with the position of that entry.
    pub(crate) fn outbound_rules(&self, call: &OutboundCall<'_>) -> Vec<(&Arc<BreakerRule>, usize)> {
        let matching = self.rules.iter().filter_map(|rule| {
            let matchers = rule.outbound.iter().enumerate().filter(|(_, it)| it.matches(call));
            matchers
                .map(|(position, it)| (it.specificity(), position))
                .max()
                .map(|(specificity, position)| (rule, specificity, position))
        });
        let winners = most_specific_by(&matching.collect::<Vec<_>>(), |(rule, specificity, _)| {
            (rule.audit, *specificity)
        });
        winners.into_iter().map(|(rule, _, position)| (rule, position)).collect()
    }
}
