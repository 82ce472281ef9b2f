//! The state of one count, and the steps that every kind of write shares.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use ctrlmesh_policy::breaker::{BreakerRule, BreakerRules, StoredObject, TokenCost, UidDigest};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::RequestInfo;
use http::Response;

use super::survivor_check::SurvivorCheck;
use super::target;
use crate::breakers::{BreakerStore, WorkloadLock};
use crate::call::lookup::{self, ObjectLookup};
use crate::call::pages::ListDetail;
use crate::call::{Call, ReplyWithoutSending};
use crate::policy::ActivePolicy;

/// What a write costs, and what must be kept until it has been answered.
#[derive(Default)]
pub struct PricedWrite {
    pub cost: TokenCost,
    /// Keeps other writes to the same workload waiting, so that the cost stays right.
    pub workload_lock: Option<WorkloadLock>,
    pub survivor_check: Option<SurvivorCheck>,
}

/// Counts the objects that one write would create or remove.
pub(super) struct CostEstimator<'a> {
    pub(super) breakers: &'a BreakerStore,
    pub(super) policy: &'a ActivePolicy,
    pub(super) breaker_rules: &'a BreakerRules,
    pub(super) call: &'a mut Call,
    pub(super) request: &'a RequestInfo,
    pub(super) estimate: PricedWrite,
    /// The objects that have been counted.
    pub(super) counted: HashSet<UidDigest>,
    /// The objects whose dependents are removed with them.
    pub(super) owners: HashSet<UidDigest>,
    /// The owners whose pods have been counted by their replicas.
    pub(super) workloads: HashSet<UidDigest>,
}

impl CostEstimator<'_> {
    /// Waits for earlier writes to the workload. The body is read first, so that a slow caller keeps no other write waiting.
    pub(super) async fn lock_workload(&mut self) -> Result<(), Refusal> {
        self.call.body().await?;
        self.estimate.workload_lock = Some(self.breakers.workload_locks.take(self.request).await);
        Ok(())
    }

    pub(super) async fn target(&self, detail: ListDetail) -> Result<ObjectLookup, ReplyWithoutSending> {
        target::find(self.policy, self.call, self.request, detail).await
    }

    pub(super) async fn dry_run(&mut self) -> Result<Option<Response<Bytes>>, Refusal> {
        target::dry_run(self.policy, self.call, self.request).await
    }

    pub(super) fn is_paid(&self, object: &StoredObject) -> bool {
        object.uid().is_some_and(|uid| self.breakers.history(|history, now| history.is_paid(uid, now)))
    }

    pub(super) fn mark_uncounted(&mut self, rules: &[Arc<BreakerRule>], why: &str) {
        rules.iter().for_each(|rule| self.estimate.cost.mark_uncounted(rule, why));
    }

    /// Notes that `rules` cannot count, since `resource` could not be listed or, if `None`, discovery has failed.
    /// If the apiserver is only busy, the caller is told so, and tries again.
    pub(super) fn note_list_failure(
        &mut self,
        rules: &[Arc<BreakerRule>],
        failure: Refusal,
        resource: Option<&RequestInfo>,
    ) -> Result<(), ReplyWithoutSending> {
        if matches!(failure, Refusal::Relayed { code: 429, .. }) && rules.iter().any(|rule| !rule.audit) {
            return Err(failure.into());
        }
        let why = match (resource, failure) {
            (Some(resource), failure) => lookup::list_failure(&failure, resource),
            (None, Refusal::NotReady(why)) => why,
            (None, failure) => failure.to_string(),
        };
        self.mark_uncounted(rules, &why);
        Ok(())
    }

    /// Whether to stop counting, because the write is sure to be refused.
    pub(super) fn gives_up(&mut self) -> bool {
        let is_unpayable = self.estimate.cost.is_unpayable();
        if is_unpayable {
            self.estimate.cost.mark_incomplete();
        }
        is_unpayable
    }
}
