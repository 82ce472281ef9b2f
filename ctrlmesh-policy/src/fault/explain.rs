//! Describes the faults that match a request, for `ctrlmesh explain`.

use ctrlmesh_api::resource::{HttpFault, Percent};
use ctrlmesh_wire::request::RequestInfo;
use serde::Serialize;

use super::{ApplicableEffects, FaultRule, FaultRules};
use crate::egress::OutboundCall;

/// A fault that matches a request, in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FaultExplanation {
    /// The fault's name, as in `FaultInjection flaky, httpFault[1]`.
    pub fault: String,
    /// What the fault would do.
    pub effect: String,
}

impl FaultRules {
    /// The faults that affect `request` at some times or by some chance, in the order in which they apply.
    pub fn explain(&self, request: &RequestInfo) -> Vec<FaultExplanation> {
        describe(self.matching(request), ApplicableEffects::of(request))
    }

    /// As [`Self::explain`], for a call to an outside host.
    pub fn explain_outbound(&self, call: &OutboundCall<'_>) -> Vec<FaultExplanation> {
        describe(self.matching_outbound(call), ApplicableEffects::of_outbound(call))
    }
}

fn describe<'a>(
    matching: impl Iterator<Item = &'a FaultRule>,
    applicable: ApplicableEffects,
) -> Vec<FaultExplanation> {
    let described = matching.map(|FaultRule { title, spec, .. }| FaultExplanation {
        fault: title.clone(),
        effect: effect(spec, applicable),
    });
    described.filter(|it| !it.effect.is_empty()).collect()
}

fn effect(spec: &HttpFault, applicable: ApplicableEffects) -> String {
    let share = |percent: &Option<Percent>| percent.as_ref().map_or(100.0, Percent::get);
    let delay = spec.delay.iter().filter(|it| share(&it.percent) > 0.0);
    let delay = delay.map(|it| format!("delays {}% by {}", share(&it.percent), it.fixed_delay));
    let abort = spec.abort.iter().filter(|it| share(&it.percent) > 0.0).map(|it| {
        let when = if it.after_commit && applicable.can_commit { " after the write is applied" } else { "" };
        format!("fails {}% with {}{when}", share(&it.percent), it.http_status)
    });
    let watch = spec.watch.iter().filter(|_| applicable.is_watch).flat_map(|it| {
        let cut = it.drop_after.as_ref().map(|after| format!("cuts the watch off after {after}"));
        cut.into_iter()
            .chain(it.expire_after.as_ref().map(|after| format!("ends the watch with 410 after {after}")))
    });
    let effects = delay.chain(abort).chain(watch).collect::<Vec<_>>().join(" and ");
    if spec.effective_time.is_none() || effects.is_empty() {
        effects
    } else {
        effects + ", within its effectiveTime"
    }
}
