//! Keeps open breakers in a CircuitBreaker's status, so that they also hold for the pods that did not trip them.

use std::time::Duration;

use ctrlmesh_api::resource::{
    CircuitBreaker, OpenBreaker, RecoverType, RuleEnforcement, TriggerPolicy, keys,
};
use ctrlmesh_policy::observed::ObservedResource;
use kube::ResourceExt;

use crate::snapshot::NamespaceSnapshot;

impl NamespaceSnapshot {
    /// The open breakers in the stored status and those newly reported, less those that have closed.
    ///
    /// A breaker stays open after the pod that reported it, and its report, have gone.
    pub(super) fn open_breakers(&self, observed: &ObservedResource<CircuitBreaker>) -> Vec<OpenBreaker> {
        let breaker = &observed.resource;
        let reports = self.leases.values().filter_map(|lease| Some((&lease.pod, lease.report.as_ref()?)));
        // A shadow does no damage, so what it trips must not stop the pods that really write.
        let reported = reports
            .filter(|(_, report)| report.held(breaker).is_some() && !report.shadow)
            .flat_map(|(pod, report)| {
                report.breakers.iter().filter(|it| it.breaker == breaker.name_any()).filter_map(|state| {
                    Some(OpenBreaker {
                        rule: state.rule.clone(),
                        cluster: state.cluster.clone(),
                        shard: report.shard.clone(),
                        pod_name: pod.clone(),
                        since: state.opened_at.clone()?,
                        reset: state.reset.clone(),
                    })
                })
            });
        // Under an invalid spec there is no telling which rules the agents have, so only a reset closes one.
        let holds = |open: &OpenBreaker| {
            !open.is_reset_by(breaker.annotations().get(keys::RESET))
                && (observed.error.is_some() || self.rule_holds(breaker, open))
        };
        let mut open: Vec<OpenBreaker> = Vec::new();
        for candidate in breaker.open().iter().cloned().chain(reported).filter(holds) {
            match open.iter_mut().find(|known| covers(known, &candidate)) {
                Some(known) if known.shard == candidate.shard => {
                    known.since = candidate.since.max(known.since.clone())
                }
                Some(_) => {}
                None => open.push(candidate),
            }
        }
        open
    }

    /// Whether the rule of `open` still exists, is enforced, and has not come to the end of its sleeping window.
    fn rule_holds(&self, breaker: &CircuitBreaker, open: &OpenBreaker) -> bool {
        let Some(rule) = breaker.spec.rate_limitings.iter().find(|rule| rule.name == open.rule) else {
            return false;
        };
        let sleeping = rule.recover_policy.as_ref().filter(|it| it.kind == RecoverType::SleepingWindow);
        let window = sleeping.and_then(|it| it.sleeping_window_size.as_ref());
        let elapsed = Duration::try_from(self.now.duration_since(open.since.0)).unwrap_or_default();
        // As in an agent, forcing a breaker open and back does not close it.
        matches!(rule.trigger_policy.unwrap_or_default(), TriggerPolicy::Normal | TriggerPolicy::ForceOpened)
            && rule.enforcement == RuleEnforcement::Enforce
            && !breaker.is_disabled()
            && window.is_none_or(|window| elapsed < window.get())
    }
}

/// Whether `known` already holds for the rule, the cluster and the shard of `other`.
fn covers(known: &OpenBreaker, other: &OpenBreaker) -> bool {
    (&known.rule, &known.cluster) == (&other.rule, &other.cluster) && known.holds_for(other.shard.as_deref())
}

/// The entries of `open` that the stored status of `breaker` does not have yet. The manager records an Event for
/// each.
pub fn newly_opened<'a>(
    breaker: &'a CircuitBreaker,
    open: &'a [OpenBreaker],
) -> impl Iterator<Item = &'a OpenBreaker> {
    open.iter().filter(|new| !breaker.open().iter().any(|old| covers(old, new) && old.reset == new.reset))
}
