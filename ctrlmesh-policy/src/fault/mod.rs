//! FaultInjections: which delays and failures are injected into a request.

mod expiry;
mod explain;
#[cfg(test)]
mod tests;
mod validate;
mod window;

use std::time::Duration;

use ctrlmesh_api::resource::{FaultInjection, HttpFault, Percent};
use ctrlmesh_wire::problem::ValidationProblems;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use self::window::FaultTimeWindow;
use crate::egress::{OutboundCall, OutboundMatcher, OutboundProtocol};
use crate::refusal::Refusal;
use crate::request_pattern::RequestPattern;

pub use expiry::expired_event;
pub use explain::FaultExplanation;
pub use validate::validate;

/// The faults that apply to one pod, by resource name and then as written.
#[derive(Debug, Default)]
pub struct FaultRules(Vec<FaultRule>);

/// One compiled entry of `spec.httpFault`.
#[derive(Debug)]
struct FaultRule {
    /// The entry's name in messages, as in `FaultInjection flaky, httpFault[1]`.
    title: String,
    patterns: Vec<RequestPattern>,
    outbound: Vec<OutboundMatcher>,
    window: FaultTimeWindow,
    spec: HttpFault,
}

/// What the faults do to one request.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct FaultEffects {
    /// How long the request is delayed first.
    pub delay: Duration,
    /// The failure that the request is answered with.
    pub abort: Option<InjectedAbort>,
    /// How the request ends early, if it is a watch.
    pub watch_end: Option<InjectedWatchEnd>,
}

/// A failure to answer with.
#[derive(Debug, PartialEq, Eq)]
pub struct InjectedAbort {
    /// What the caller is told.
    pub refusal: Refusal,
    /// Whether the write is applied first.
    pub after_commit: bool,
}

/// The early end of a watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InjectedWatchEnd {
    /// How long after its start the watch ends.
    pub after: Duration,
    /// Whether the watch ends with a 410 event. Otherwise it is cut off.
    pub expires: bool,
}

impl FaultRules {
    /// Compiles resources that have passed [`validate()`].
    pub fn compile<'a>(resources: impl Iterator<Item = &'a FaultInjection>) -> Self {
        let mut resources: Vec<_> = resources.collect();
        resources.sort_by_key(|resource| &resource.metadata.name);
        let mut reported_already = ValidationProblems::default();
        let at = &mut reported_already.on("");
        let mut faults = Vec::new();
        for resource in resources {
            for (index, spec) in resource.spec.http_fault.iter().enumerate() {
                let name = spec.name.clone().unwrap_or_else(|| format!("httpFault[{index}]"));
                faults.push(FaultRule {
                    title: format!("FaultInjection {}, {name}", resource.name_any()),
                    patterns: spec
                        .all_resource_rules()
                        .iter()
                        .map(|(_, rule)| RequestPattern::compile(rule, at))
                        .collect(),
                    outbound: OutboundMatcher::of_fault(spec, at).into_iter().map(|(_, it)| it).collect(),
                    window: FaultTimeWindow::compile(spec.effective_time.as_ref(), at),
                    spec: spec.clone(),
                });
            }
        }
        Self(faults)
    }

    /// Whether any fault could match `request`, given the right object name.
    pub fn may_match(&self, request: &RequestInfo) -> bool {
        self.patterns().any(|pattern| pattern.matches_but_for_name(request))
    }

    /// Whether a match depends on the object's name, which a create has in its body.
    pub fn needs_name(&self, request: &RequestInfo) -> bool {
        self.patterns().any(|pattern| pattern.has_names() && pattern.matches_but_for_name(request))
    }

    /// What happens to `request` at `now`. Each call of `roll` gives a fresh random number in `0.0..1.0`.
    pub fn effects(&self, request: &RequestInfo, now: Timestamp, roll: impl FnMut() -> f64) -> FaultEffects {
        effects(self.matching(request), ApplicableEffects::of(request), now, roll)
    }

    /// As [`Self::effects`], for a call to an outside host.
    pub fn outbound_effects(
        &self,
        call: &OutboundCall<'_>,
        now: Timestamp,
        roll: impl FnMut() -> f64,
    ) -> FaultEffects {
        effects(self.matching_outbound(call), ApplicableEffects::of_outbound(call), now, roll)
    }

    fn matching(&self, request: &RequestInfo) -> impl Iterator<Item = &FaultRule> {
        self.0.iter().filter(|fault| fault.patterns.iter().any(|it| it.matches(request)))
    }

    fn matching_outbound(&self, call: &OutboundCall<'_>) -> impl Iterator<Item = &FaultRule> {
        self.0.iter().filter(|fault| fault.outbound.iter().any(|it| it.matches(call)))
    }

    fn patterns(&self) -> impl Iterator<Item = &RequestPattern> {
        self.0.iter().flat_map(|fault| &fault.patterns)
    }
}

/// What a fault can do to a request, besides delaying and failing it.
#[derive(Clone, Copy)]
struct ApplicableEffects {
    can_commit: bool,
    is_watch: bool,
}

impl ApplicableEffects {
    fn of(request: &RequestInfo) -> Self {
        Self {
            can_commit: request.is_write() && !request.is_session(),
            is_watch: request.verb == Verb::Watch,
        }
    }

    fn of_outbound(call: &OutboundCall<'_>) -> Self {
        Self {
            can_commit: matches!(call.protocol, OutboundProtocol::Http { head, .. } if !head.method().is_safe()),
            is_watch: false,
        }
    }
}

fn effects<'a>(
    matching: impl Iterator<Item = &'a FaultRule>,
    applicable: ApplicableEffects,
    now: Timestamp,
    mut roll: impl FnMut() -> f64,
) -> FaultEffects {
    let mut fires = |percent: &Option<Percent>| percent.as_ref().is_none_or(|it| roll() * 100.0 < it.get());
    let mut effects = FaultEffects::default();
    for FaultRule { title, spec, .. } in matching.filter(|fault| fault.window.contains(now)) {
        if let Some(delay) = spec.delay.as_ref().filter(|delay| fires(&delay.percent)) {
            effects.delay = effects.delay.saturating_add(delay.fixed_delay.get());
        }
        if let Some(abort) =
            spec.abort.as_ref().filter(|abort| effects.abort.is_none() && fires(&abort.percent))
        {
            effects.abort = Some(InjectedAbort {
                refusal: Refusal::Fault { fault: title.clone(), code: abort.http_status },
                after_commit: abort.after_commit && applicable.can_commit,
            });
        }
        if let Some(watch) = spec.watch.as_ref().filter(|_| applicable.is_watch) {
            let ends = [(&watch.drop_after, false), (&watch.expire_after, true)].into_iter();
            let ends = ends.filter_map(|(after, expires)| {
                Some(InjectedWatchEnd { after: after.as_ref()?.get(), expires })
            });
            effects.watch_end = ends.chain(effects.watch_end).min();
        }
    }
    effects
}
