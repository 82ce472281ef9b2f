//! Makes sure that a page of a filtered list is not empty while more of the shard's objects follow.
//!
//! Callers use `limit=1` to ask whether there is any object. When the filter leaves nothing of a page, the agent
//! scans on, for metadata only and in growing steps, until a step holds one of the shard's objects. It then asks for
//! that step again in the caller's own form, with the limit raised by the number of foreign objects in front. All
//! steps continue the same snapshot, so the reply has from one to `limit` objects, and a token of the apiserver's own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::body::continue_token;
use ctrlmesh_wire::filter::{FilterAction, FilterCallback};
use ctrlmesh_wire::request::{QueryString, RequestInfo, Verb};
use http::Response;

use super::object_filter::ObjectFilter;
use crate::body::ResponseBody;
use crate::call::pages::METADATA_ONLY;
use crate::call::{Call, CallResult, read_whole, reply_encoding};
use crate::pipeline::relay::{RelayContext, coalesce, filter};

/// How many objects the first step of a scan asks for, by how much the next grows, and the most that one does.
const FIRST_STEP: u64 = 32;
const GROWTH: u64 = 4;
const MAX_STEP: u64 = 1000;

/// Sends a list or watch through the filter. Each filter that `callback` returns must keep just what `objects` does.
pub async fn send(
    relay: &RelayContext<'_>,
    call: &mut Call,
    request: &RequestInfo,
    objects: &ObjectFilter,
    callback: impl Fn() -> FilterCallback,
) -> CallResult {
    let limit = call.query().first("limit").and_then(|it| it.parse::<i64>().ok());
    match limit.and_then(|it| u64::try_from(it).ok()).filter(|it| *it > 0) {
        Some(limit) if request.verb == Verb::List && !call.is_head() => {
            Box::pin(send_page(relay, call, request, objects, callback, limit)).await
        }
        _ => filter::send(relay, call, request, callback).await,
    }
}

async fn send_page(
    relay: &RelayContext<'_>,
    call: &mut Call,
    request: &RequestInfo,
    objects: &ObjectFilter,
    callback: impl Fn() -> FilterCallback,
    limit: u64,
) -> CallResult {
    // The filter edits a call as it sends it, so each later request starts from this copy.
    let mut original = call.duplicate().await?;
    let (mut reply, mut next) = fetch(relay, call, request, callback()).await?;
    while let Some(token) = next {
        let (token, foreign) = match scan(relay, &mut original, request, objects, token, limit).await? {
            ScannedPage::Reached { token, foreign } => (token, foreign),
            ScannedPage::Failed(failure) => return Ok(failure),
        };
        let mut again = original.duplicate().await?;
        again.edit_query(|query| continue_at(query, &token, foreign.saturating_add(limit)))?;
        (reply, next) = fetch(relay, &mut again, request, callback()).await?;
        // An apiserver may send fewer objects than it is asked for, and then the search goes on.
        ensure_progress(&token, next.as_deref())?;
    }
    Ok(reply)
}

/// Gives the filtered page, and the token for the next if nothing is left of this one.
async fn fetch(
    relay: &RelayContext<'_>,
    call: &mut Call,
    request: &RequestInfo,
    mut callback: FilterCallback,
) -> Result<(Response<ResponseBody>, Option<String>), Refusal> {
    let kept = Arc::new(AtomicU64::new(0));
    let counter = kept.clone();
    let counting: FilterCallback = Box::new(move |object| {
        let verdict = callback(object);
        counter.fetch_add(u64::from(verdict == FilterAction::Keep), Ordering::Relaxed);
        verdict
    });
    let reply = filter::send(relay, call, request, || counting).await?;
    if !reply.status().is_success() {
        return Ok((reply, None));
    }
    let (reply, whole) = coalesce::peek(reply).await;
    let empty_page = whole.filter(|_| kept.load(Ordering::Relaxed) == 0);
    let next = empty_page.map(|page| next_token(&reply, &page)).transpose()?.flatten();
    Ok((reply, next))
}

enum ScannedPage {
    /// From `token` on there are this many `foreign` objects, and then one of the shard's or the list's end.
    Reached { token: String, foreign: u64 },
    /// The apiserver's own refusal, such as that the token has expired.
    Failed(Response<ResponseBody>),
}

async fn scan(
    relay: &RelayContext<'_>,
    original: &mut Call,
    request: &RequestInfo,
    objects: &ObjectFilter,
    mut token: String,
    limit: u64,
) -> Result<ScannedPage, Refusal> {
    let mut step = limit.clamp(FIRST_STEP, MAX_STEP);
    loop {
        let mut call = original.lookup_call(original.path(), &original.query(), METADATA_ONLY)?;
        call.edit_query(|query| continue_at(query, &token, step))?;
        // How many objects there are, and how many come before the first that is the shard's.
        let counts = Arc::new((AtomicU64::new(0), AtomicU64::new(u64::MAX)));
        let (counter, objects) = (counts.clone(), objects.clone());
        let note: FilterCallback = Box::new(move |object| {
            let action = objects.action(object);
            if action == FilterAction::ReadDetails {
                return action;
            }
            let index = counter.0.fetch_add(1, Ordering::Relaxed);
            if action == FilterAction::Keep {
                counter.1.fetch_min(index, Ordering::Relaxed);
            }
            FilterAction::Drop
        });
        let reply = filter::send(relay, &mut call, request, || note).await?;
        if !reply.status().is_success() {
            return Ok(ScannedPage::Failed(reply));
        }
        let rest = read_whole(reply).await?;
        let next = next_token(&rest, rest.body())?;
        ensure_progress(&token, next.as_deref())?;
        let (all, foreign) = (counts.0.load(Ordering::Relaxed), counts.1.load(Ordering::Relaxed));
        let Some(next) = next.filter(|_| foreign >= all) else {
            return Ok(ScannedPage::Reached { token, foreign: foreign.min(all) });
        };
        let traffic = relay.metrics.traffic(request);
        (0..all).for_each(|_| traffic.count_object(false));
        (token, step) = (next, MAX_STEP.min(step * GROWTH));
    }
}

/// A continue token carries its list's version, and the apiserver refuses a `resourceVersion` beside it.
fn continue_at(query: &mut QueryString<'_>, token: &str, limit: u64) {
    query.remove("resourceVersion");
    query.remove("resourceVersionMatch");
    query.set("continue", token);
    query.set("limit", &limit.to_string());
}

fn next_token<B>(reply: &Response<B>, empty_page: &[u8]) -> Result<Option<String>, Refusal> {
    let encoding = reply_encoding(reply);
    let token = encoding.map(|encoding| continue_token(encoding, empty_page)).transpose();
    Ok(token.map_err(|error| Refusal::Unfilterable(error.to_string()))?.flatten())
}

fn ensure_progress(token: &str, next: Option<&str>) -> Result<(), Refusal> {
    match next == Some(token) {
        true => Err(Refusal::Unfilterable("a page gives back the continue token that led to it".to_owned())),
        false => Ok(()),
    }
}
