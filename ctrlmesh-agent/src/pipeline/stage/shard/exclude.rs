//! Asks the apiserver to leave other shards' namespaces out by name, and asks again without if the URL is refused.
//!
//! The terms come from the same view as the filter of the reply, so they never leave out what that would keep.

use std::time::{Duration, Instant};

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::{LongUrlSupport, NamespaceExclusion, ShardView};
use ctrlmesh_wire::filter::FilterCallback;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use tokio::time::timeout;
use tracing::warn;

use super::object_filter::ObjectFilter;
use super::{narrow, page, streaming_list};
use crate::call::{Call, CallResult, reply_encoding};
use crate::exclusion::ExclusionState;
use crate::pipeline::relay::RelayContext;

/// A request does not wait longer for answers that could only make it cheaper.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
/// No front end closes a connection over a query of this length.
const SHORT_QUERY_BYTES: usize = 2 << 10;

/// The exclusion for a request that [`ShardView::can_exclude`], if one is worth its cost.
pub async fn choose(
    state: &ExclusionState,
    call: &Call,
    request: &RequestInfo,
    view: &ShardView,
) -> Option<NamespaceExclusion> {
    if !state.long_urls.lock().is_expected(Instant::now()) {
        return None;
    }
    let choice = async {
        let is_list = request.verb == Verb::List || call.is_streaming_list();
        let exclusion = view.exclusion(request, is_list, &*state.namespace_list(call).await)?;
        narrow::selects_by_namespace(call, request).await.ok().filter(|selects| *selects)?;
        // An apiserver that is too busy to count has the most to gain.
        let objects = state.object_count(call, request).await;
        objects.is_none_or(|objects| exclusion.pays_for(objects)).then_some(exclusion)
    };
    timeout(LOOKUP_TIMEOUT, choice).await.ok()?
}

/// As [`page::send`], with `exclusion` in the query.
pub async fn send(
    state: &ExclusionState,
    exclusion: &NamespaceExclusion,
    relay: &RelayContext<'_>,
    call: &mut Call,
    request: &RequestInfo,
    objects: &ObjectFilter,
    callback: impl Fn() -> FilterCallback,
) -> CallResult {
    let without = (call.head.clone(), call.route.clone());
    call.edit_query(|query| exclusion.apply(query))?;
    let (is_long, sent) = (call.query().as_str().len() > SHORT_QUERY_BYTES, Instant::now());
    if is_long {
        call.route = call.route.over(state.long_url_upstream.clone());
    }
    let (status, may_blame_url) = match page::send(relay, call, request, objects, &callback).await {
        Ok(reply)
            if LongUrlSupport::may_be_refusal(reply.status().as_u16(), reply_encoding(&reply).is_some()) =>
        {
            (Some(reply.status().as_u16()), is_long || reply.status().is_client_error())
        }
        Err(Refusal::Interrupted(_) | Refusal::Unprocessed) if is_long => (None, true),
        // The usual connections may be open, although no new one can be made.
        Err(Refusal::Unreachable(_)) if is_long => (None, false),
        outcome => {
            if is_long && is_served(&outcome) {
                state.long_urls.lock().accept(Instant::now());
            }
            let must_end = request.verb == Verb::Watch && !exclusion.pays_for_events() && is_served(&outcome);
            return if must_end { outcome.map(streaming_list::end_after_initial_events) } else { outcome };
        }
    };
    (call.head, call.route) = without;
    let outcome = page::send(relay, call, request, objects, &callback).await;
    if may_blame_url && is_served(&outcome) && state.long_urls.lock().refuse(status, sent, Instant::now()) {
        warn!(
            status,
            retry_after = ?LongUrlSupport::RETRY_AFTER,
            "something in front of the apiserver refuses long URLs, so the apiserver sends other shards' objects too"
        );
    }
    outcome
}

fn is_served(outcome: &CallResult) -> bool {
    outcome.as_ref().is_ok_and(|reply| reply.status().is_success() || reply.status().is_informational())
}
