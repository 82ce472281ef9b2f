//! Works out what a write would create or remove, by asking the apiserver as the caller.

mod cascade;
mod dependents;
mod edit;
mod estimate;
mod recount;
mod removal;
mod resources;
mod rolling_update;
mod target;

use ctrlmesh_policy::breaker::Bill;
use ctrlmesh_policy::rule::is_eviction;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::Labels;

use self::estimate::Estimate;
use crate::breakers::Breakers;
use crate::call::pages::Detail;
use crate::call::{Call, EarlyReply};
use crate::policy::InForce;

pub use self::estimate::Cost;
pub use self::recount::Recount;
pub use self::target::dry_run;

/// What the write `request` costs.
pub async fn estimate(
    breakers: &Breakers,
    policy: &InForce,
    call: &mut Call,
    request: &RequestInfo,
) -> Result<Cost, EarlyReply> {
    let (guards, (cost, counted, owners, workloads)) = (&policy.guards, Default::default());
    let mut estimate = Estimate { breakers, policy, guards, call, request, cost, counted, owners, workloads };
    match request.verb {
        Verb::DeleteCollection => Box::pin(estimate.delete_collection()).await?,
        Verb::Delete if request.subresource.is_empty() => Box::pin(estimate.delete()).await?,
        Verb::Create if is_eviction(request) => Box::pin(estimate.delete()).await?,
        Verb::Create if request.subresource.is_empty() => estimate.create().await?,
        _ => Box::pin(estimate.edit()).await?,
    }
    estimate.cost.bill.workloads.extend(estimate.workloads);
    Ok(estimate.cost)
}

/// What the read `request` costs. One for a collection is about no object, and so has no labels.
pub async fn of_read(policy: &InForce, call: &Call, request: &RequestInfo) -> Result<Bill, EarlyReply> {
    let labels = match request.verb == Verb::Get && !request.name.is_empty() {
        true => target::find(policy, call, request, Detail::Metadata).await?.labels(),
        false => Some(Labels::new()),
    };
    Ok(policy.guards.bill_for(request, labels.as_ref()))
}
