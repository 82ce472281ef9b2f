//! Applies the pod's CircuitBreakers: `spec.writes`, and then the rules.

use std::borrow::Cow;
use std::fmt::Display;

use ctrlmesh_api::encoding::Encoding;
use ctrlmesh_api::guard::{Bill, may_write, pin};
use ctrlmesh_api::refusal::{Refusal, status_message};
use ctrlmesh_api::request::{AMBIGUOUS, RequestInfo, Verb};
use http::header::{CONTENT_TYPE, HeaderValue};

use super::call::Call;
use super::collection::{Page, Pages};
use super::{cluster, dry_run, forward, shadow, shard};
use crate::pod::Pod;
use crate::policy::InForce;

/// Lets the call go on once it is paid for. Under `DryRun`, it goes on as a dry run.
pub async fn admit(
    pod: &Pod,
    policy: &InForce,
    call: &mut Call,
    request: Option<&RequestInfo>,
) -> Result<(), Refusal> {
    let guards = &policy.guards;
    let is_write = may_write(call.head.method().as_str(), request, call.upgrade.is_some());
    let paused_by = guards.paused_by(request).filter(|_| is_write);

    // Only the caller's own dry run is free of charge, so this comes before the call is made one.
    let mut subject = None;
    if let Some(request) = request.filter(|it| paused_by.is_some() || guards.may_apply(it)) {
        subject = as_rules_see_it(pod, policy, call, request).await?;
    }
    let is_spared = request.is_some() && subject.as_ref().is_none_or(|it| it.is_dry_run);
    if let Some(breaker) = paused_by.filter(|_| !is_spared) {
        return Err(Refusal::Paused(breaker.to_owned()));
    }
    shadow::confine(pod, policy, call, request, is_write).await?;

    let Some(Subject { request, .. }) = subject else { return Ok(()) };
    let mut bill = guards.bill(&request);
    if request.verb == Verb::DeleteCollection {
        Box::pin(add_objects(pod, policy, call, &request, &mut bill)).await?;
    }
    if bill.is_empty() {
        return Ok(());
    }
    let reached = cluster::reach(pod, call).await;
    charge(pod, &bill, &request, reached)
}

/// Pays `bill`, unless its server was not `reached`. What cannot be sent costs nothing: otherwise an operator's retries
/// would open its breakers in every outage.
pub fn charge<T>(
    pod: &Pod,
    bill: &Bill,
    request: &dyn Display,
    reached: Result<T, Refusal>,
) -> Result<T, Refusal> {
    match reached {
        Ok(reached) => pod.policy.breakers.charge(bill, request).map(|()| reached),
        Err(unreachable) => pod.policy.breakers.check_open(bill, request).and(Err(unreachable)),
    }
}

struct Subject<'a> {
    /// With a create's name filled in, where that matters, and a dry run as a `get`.
    request: Cow<'a, RequestInfo>,
    is_dry_run: bool,
}

/// `None` for a leader lock that no rule and no pause applies to.
async fn as_rules_see_it<'a>(
    pod: &Pod,
    policy: &InForce,
    call: &mut Call,
    request: &'a RequestInfo,
) -> Result<Option<Subject<'a>>, Refusal> {
    let needs_name = request.verb == Verb::Create && policy.guards.needs_name(request);
    let Some(mut seen) = call.unless_lock(request, policy, needs_name).await? else { return Ok(None) };
    let is_dry_run = request.is_write() && dry_run::is_callers_own(pod, call, request).await?;
    if is_dry_run {
        seen.to_mut().verb = Verb::Get;
    }
    Ok(Some(Subject { request: seen, is_dry_run }))
}

/// Adds to `bill` each object that a deletecollection would remove, and holds the call to those.
async fn add_objects(
    pod: &Pod,
    policy: &InForce,
    call: &mut Call,
    request: &RequestInfo,
    bill: &mut Bill,
) -> Result<(), Refusal> {
    let rules = policy.guards.counting(request);
    if rules.is_empty() {
        return Ok(());
    }
    pod.policy.breakers.check_open(bill, request)?;
    match count(pod, policy, call, request, bill).await {
        Ok(Some(version)) if rules.iter().any(|rule| !rule.audit) => {
            let options = call.edit_query(|query| pin(query, &version))?;
            if call.body().await?.is_empty() {
                call.head.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                call.set_body(options);
            }
        }
        Ok(_) => {}
        // These would have met the delete too, and a caller must be able to tell them from a limit.
        Err(failure @ (Refusal::Relayed { code: 400 | 401 | 404, .. } | Refusal::Unreachable(_)))
            if rules.iter().any(|rule| !rule.audit) =>
        {
            return Err(failure);
        }
        Err(Refusal::Relayed { code, .. }) => {
            let why = format!("listing them as the caller gave {code}");
            rules.into_iter().for_each(|rule| bill.mark_uncounted(rule, &why));
        }
        Err(why) => rules.into_iter().for_each(|rule| bill.mark_uncounted(rule, &why.to_string())),
    }
    Ok(())
}

/// Gives the collection's version, if it has one, or why the objects cannot be counted.
async fn count(
    pod: &Pod,
    policy: &InForce,
    call: &mut Call,
    request: &RequestInfo,
    bill: &mut Bill,
) -> Result<Option<String>, Refusal> {
    if !call.query().is_unambiguous() {
        return Err(Refusal::BadRequest(AMBIGUOUS.to_owned()));
    }
    let mut narrowed = call.duplicate().await?;
    let view = match &policy.shard {
        Some(shard) => Some(shard::narrow(pod, &mut narrowed, request, shard).await?),
        None => None,
    };
    let mut pages = Pages::new(&narrowed, request, view)?;
    let mut object = request.clone();
    while !bill.is_unpayable() {
        match pages.next(pod).await? {
            Page::Objects { objects, .. } => {
                for (namespace, name) in objects {
                    (object.namespace, object.name) = (namespace, name);
                    policy.guards.add_object(bill, &object);
                }
            }
            Page::Failed(reply) => {
                let reply = forward::whole(reply).await?;
                let said = status_message(Encoding::Json, reply.body()).unwrap_or_default();
                return Err(Refusal::Relayed { code: reply.status().as_u16(), said });
            }
            Page::End => return Ok(pages.version().map(str::to_owned)),
        }
    }
    bill.mark_incomplete();
    Ok(None)
}
