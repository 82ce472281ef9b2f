//! The faults that would strike a request, in words.

use ctrlmesh_api::resource::{HttpFault, Percent};
use ctrlmesh_wire::request::RequestInfo;
use serde::Serialize;

use super::{Exposure, Fault, Faults};
use crate::egress::Outbound;

/// A fault that would strike a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Threat {
    /// As `FaultInjection flaky, httpFault[1]`.
    pub fault: String,
    /// What it would do.
    pub effect: String,
}

impl Faults {
    /// Those that strike `request` at some times or by some chance, in the order in which they do.
    pub fn threats(&self, request: &RequestInfo) -> Vec<Threat> {
        threats(self.matching(request), Exposure::of(request))
    }

    /// The same for a call to an outside host.
    pub fn outbound_threats(&self, call: &Outbound<'_>) -> Vec<Threat> {
        threats(self.matching_outbound(call), Exposure::of_outbound(call))
    }
}

fn threats<'a>(matching: impl Iterator<Item = &'a Fault>, exposure: Exposure) -> Vec<Threat> {
    let threats = matching
        .map(|Fault { title, spec, .. }| Threat { fault: title.clone(), effect: effect(spec, exposure) });
    threats.filter(|it| !it.effect.is_empty()).collect()
}

fn effect(spec: &HttpFault, exposure: Exposure) -> String {
    let share = |percent: &Option<Percent>| percent.as_ref().map_or(100.0, Percent::get);
    let delay = spec.delay.iter().filter(|it| share(&it.percent) > 0.0);
    let delay = delay.map(|it| format!("delays {}% by {}", share(&it.percent), it.fixed_delay));
    let abort = spec.abort.iter().filter(|it| share(&it.percent) > 0.0).map(|it| {
        let when = if it.after_commit && exposure.can_commit { " after the write is applied" } else { "" };
        format!("fails {}% with {}{when}", share(&it.percent), it.http_status)
    });
    let watch = spec.watch.iter().filter(|_| exposure.is_watch).flat_map(|it| {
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
