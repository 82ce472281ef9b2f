//! Decides on a call to an outside host: faults, then `trafficInterceptRules` and a pause, then the limits.

use ctrlmesh_policy::activity::{CANCELLED, FORWARDED};
use ctrlmesh_policy::breaker::TokenCost;
use ctrlmesh_policy::egress::{AllowedDestination, OutboundCall};
use ctrlmesh_policy::refusal::Refusal;
use k8s_openapi::jiff::Timestamp;
use tracing::{debug, info};

use crate::breakers::BreakerStore;
use crate::logging::ACCESS;
use crate::metrics::PodMetrics;
use crate::pipeline::stage::{breaker, fault};
use crate::plan_recorder::PlanRecorder;
use crate::policy::PolicyStore;

/// A call that the faults and the rules on hosts have let pass.
pub struct AdmittedOutboundCall {
    pub destination: AllowedDestination,
    pub cost: TokenCost,
    /// The failure that a fault injects once the host has answered.
    pub failure: Option<Refusal>,
}

impl AdmittedOutboundCall {
    /// Charges the limits for `call`, if its host was `reached`.
    pub async fn pay<T>(
        &self,
        breakers: &BreakerStore,
        call: &OutboundCall<'_>,
        reached: Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if self.cost.is_empty() {
            return reached;
        }
        let urgent_charges = breakers.urgent_charges();
        let paid = breaker::charge_if_reached(breakers, &self.cost, call, reached)?;
        breakers.until_reported(urgent_charges).await;
        Ok(paid)
    }
}

/// Counts and logs a call when it is dropped, so that one whose caller hangs up is not missed.
pub struct OutboundObservation<'a> {
    metrics: &'a PodMetrics,
    plan: Option<&'a PlanRecorder>,
    call: &'a OutboundCall<'a>,
    outcome: &'static str,
}

impl<'a> OutboundObservation<'a> {
    pub fn start(
        metrics: &'a PodMetrics,
        plan: Option<&'a PlanRecorder>,
        call: &'a OutboundCall<'a>,
    ) -> Self {
        Self { metrics, plan, call, outcome: CANCELLED }
    }

    pub fn end<T>(mut self, outcome: Result<T, Refusal>) -> Result<T, Refusal> {
        self.outcome = outcome.as_ref().map_or_else(Refusal::outcome, |_| FORWARDED);
        outcome.inspect_err(|refusal| debug!(call = %self.call, %refusal, "refused"))
    }
}

impl Drop for OutboundObservation<'_> {
    fn drop(&mut self) {
        self.metrics.count_outbound(self.call, self.outcome);
        if let Some(plan) = self.plan {
            plan.note_outside_call(self.call, self.outcome != FORWARDED);
        }
        info!(target: ACCESS, call = %self.call, outcome = self.outcome, "egress");
    }
}

/// Delays or refuses a request, or a connection whose requests cannot be seen. Follow it with [`AdmittedOutboundCall::pay`].
pub async fn admit(policy: &PolicyStore, call: &OutboundCall<'_>) -> Result<AdmittedOutboundCall, Refusal> {
    let effects = policy.current()?.faults.outbound_effects(call, Timestamp::now(), fastrand::f64);
    let failure = fault::apply_effects(effects).await?;
    // The policy is taken anew, so that a pause also stops the calls that a fault was holding back.
    let breaker_rules = &policy.current()?.breaker_rules;
    Ok(AdmittedOutboundCall {
        destination: breaker_rules.egress_permission(call)?,
        cost: breaker_rules.cost_of_outbound(call),
        failure,
    })
}
