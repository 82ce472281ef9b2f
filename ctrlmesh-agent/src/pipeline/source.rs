//! Has the apiserver leave out of a list or watch what the shard's filter would drop.

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::{Shard, Source, View};
use ctrlmesh_wire::request::{Query, RequestInfo};

use super::call::Call;
use super::discovery;
use crate::pod::Pod;

pub async fn narrow(
    pod: &Pod,
    call: &mut Call,
    request: &RequestInfo,
    shard: &Shard,
    view: &View,
) -> Result<(), Refusal> {
    let Some(source) = view.source(shard.labelled_since(request)) else { return Ok(()) };
    let suits = match Source::suits_builtin(request) {
        Some(suits) => suits,
        None => match Box::pin(discovery::is_namespaced_custom(pod, call, request)).await {
            Err(refusal) if source.must_apply(request, &call.query()) => return Err(refusal),
            // The filter needs no help, so a failure of discovery fails nothing else.
            answer => answer.unwrap_or(false),
        },
    };
    if suits {
        let uri = call.head.uri().clone();
        let mut query = Query::new(uri.query().unwrap_or_default());
        let path = source.apply(request, &mut query);
        call.set_target(path.as_deref().unwrap_or(uri.path()), &query)?;
    }
    Ok(())
}
