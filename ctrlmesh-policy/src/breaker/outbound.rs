//! What the CircuitBreakers make of a call to an outside host.

use super::matching::closest;
use super::objects::Object;
use super::{Bill, Explanation, Guards, RuleMatch, explain};
use crate::egress::{Leave, Listing, Outbound, TrafficRule};
use crate::refusal::Refusal;

impl Guards {
    /// Whether `call` may be made at all. No method is known to be harmless there, so a pause covers them all.
    pub fn leave(&self, call: &Outbound<'_>) -> Result<Leave, Refusal> {
        let paused = self.paused_by.as_ref().map(|by| format!("CircuitBreaker {by} has writes: Paused"));
        match (TrafficRule::judge(&self.traffic_rules, call), paused.as_deref().or(self.dry_run_cause())) {
            (Listing::Allowed(_), _) => Ok(Leave::ByName),
            (Listing::Denied(rule), _) => Err(Refusal::Denied(format!("{rule} refuses {call}"))),
            (Listing::LeftOut(rule), _) => {
                Err(Refusal::Denied(format!("no rule allows {call}, and there is {rule}")))
            }
            (Listing::Unlisted, Some(cause)) => {
                Err(Refusal::EgressHeld(format!("{cause}, and no Whitelist rule names {call}")))
            }
            (Listing::Unlisted, None) => Ok(Leave::AsDialled),
        }
    }

    /// The DNS names that `trafficInterceptRules` spell out for `port`, those of Blacklists first.
    pub fn named_hosts(&self, port: u16) -> Vec<String> {
        TrafficRule::names(&self.traffic_rules, port)
    }

    /// What `call` costs.
    pub fn outbound_bill(&self, call: &Outbound<'_>) -> Bill {
        let mut bill = Bill::default();
        for (rule, _) in self.limiting(call) {
            bill.line(rule).add(|| Object::of_outbound(call));
        }
        bill
    }

    /// Explains `call`.
    pub fn explain_outbound(&self, call: &Outbound<'_>) -> Explanation {
        let note = match (self.leave(call), TrafficRule::judge(&self.traffic_rules, call)) {
            (Err(refusal), _) => {
                return Explanation { notes: vec![format!("it is refused: {refusal}")], rules: Vec::new() };
            }
            (_, Listing::Allowed(rule)) => {
                Some(format!("{rule} allows it, to the addresses of that name alone"))
            }
            _ => None,
        };
        let rules = self.limiting(call).into_iter().map(|(rule, position)| RuleMatch {
            breaker: rule.breaker.clone(),
            rule: rule.name.clone(),
            applies: true,
            why: format!("restRules[{position}] matches, and no enforced rule is more specific"),
            effect: explain::effect(rule),
        });
        Explanation { notes: Vec::from_iter(note), rules: rules.collect() }
    }

    /// The rules with the closest of the `restRules` that match, and where each has that.
    fn limiting(&self, call: &Outbound<'_>) -> Vec<(&std::sync::Arc<super::Rule>, usize)> {
        let matching = self.rules.iter().filter_map(|rule| {
            let matchers = rule.outbound.iter().enumerate().filter(|(_, it)| it.matches(call));
            matchers
                .map(|(position, it)| (it.closeness(), position))
                .max()
                .map(|(closeness, position)| (rule, closeness, position))
        });
        let closest = closest(&matching.collect::<Vec<_>>(), |(rule, closeness, _)| (rule.audit, *closeness));
        closest.into_iter().map(|(rule, _, position)| (rule, position)).collect()
    }
}
