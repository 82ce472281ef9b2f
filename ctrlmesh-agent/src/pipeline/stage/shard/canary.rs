//! Under `dryRunShared`, keeps a canary from changing the objects that every shard sees.

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::Shard;
use ctrlmesh_wire::request::RequestInfo;

use crate::call::{Call, dry_run};

/// Makes a write a dry run if every shard sees its object. One for a leader election never is.
pub async fn dry_run_if_shared(call: &mut Call, request: &RequestInfo, shard: &Shard) -> Result<(), Refusal> {
    if !request.is_write() || request.is_for_election() {
        return Ok(());
    }
    let name = match request.is("", "namespaces") {
        true => call.object_name(request).await?.unwrap_or_default(),
        false => String::new(),
    };
    if !shard.view(request).is_shared(&request.namespace, &name) {
        return Ok(());
    }
    dry_run::force(call, Some(request), "").await.map_err(|refusal| match refusal {
        Refusal::NoDryRun { why, .. } => Refusal::NoSharedDryRun(why),
        other => other,
    })
}
