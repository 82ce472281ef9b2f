//! The part of the [fence](super::fence) that a handover adds: refuses the writes that the pod must leave to another, and follows the rest to their end.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use ctrlmesh_handover::fence::Ticket;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{RequestInfo, is_verdict};

use super::Outcome;
use super::call::Call;
use crate::pod::Pod;
use crate::policy::{Charge, InForce};

/// How long a write waits for an agent that has just started to renew its Lease.
const FIRST_RENEWAL: Duration = Duration::from_secs(5);

/// A write in flight. It ends when it is dropped, which hyper does if the caller hangs up.
pub struct Write<'a> {
    pod: &'a Pod,
    charge: &'a Charge,
    request: Option<&'a RequestInfo>,
    ticket: Option<Ticket>,
    /// Whether the apiserver may have it, and has not said what became of it.
    is_in_doubt: bool,
}

/// `None` for a write that no handover waits for: one to a leader lock, or any under a policy file.
pub async fn admit<'a>(
    pod: &'a Pod,
    policy: &InForce,
    call: &mut Call,
    request: Option<&'a RequestInfo>,
) -> Result<Option<Write<'a>>, Refusal> {
    let Some(charge) = pod.policy.charge() else { return Ok(None) };
    if let Some(request) = request
        && call.own_lock(request, policy).await?.is_some()
    {
        return Ok(None);
    }
    let is_plain = !charge.custody().needs_names();
    let name = request.map_or("", |it| &it.name);
    let begun = if is_plain { charge.custody().begin(request, name, Instant::now()).ok() } else { None };
    let ticket = match begun {
        Some(ticket) => Some(ticket),
        None => Box::pin(admit_with_care(pod, charge, policy, call, request)).await?,
    };
    Ok(ticket.map(|ticket| Write { pod, charge, request, ticket: Some(ticket), is_in_doubt: false }))
}

/// For a pod that is fenced, has been, or has no valid Lease. A create has its name in its body.
async fn admit_with_care(
    pod: &Pod,
    charge: &Charge,
    policy: &InForce,
    call: &mut Call,
    request: Option<&RequestInfo>,
) -> Result<Option<Ticket>, Refusal> {
    let name = match request {
        Some(request) => match call.unless_lock(request, policy, request.namespace.is_empty()).await? {
            Some(named) => named.name.clone(),
            None => return Ok(None),
        },
        None => String::new(),
    };
    if charge.custody().may_write(Instant::now()).is_err() {
        // In an outage, that is the better explanation.
        pod.upstream.reach().await?;
        let _ = tokio::time::timeout(FIRST_RENEWAL, charge.first_renewal.cancelled()).await;
    }
    charge.custody().begin(request, &name, Instant::now()).map(Some)
}

/// Drives `sending`, but not once the Lease has lapsed: a caller can take any time over its body.
pub async fn escort(
    write: Option<Write<'_>>,
    mut sending: Pin<&mut impl Future<Output = Outcome>>,
) -> Outcome {
    let Some(mut write) = write else { return sending.await };
    let outcome = poll_fn(|cx| match write.check() {
        Ok(()) => sending.as_mut().poll(cx),
        Err(lapsed) => Poll::Ready(Err(lapsed)),
    });
    let outcome = outcome.await;
    write.is_in_doubt = match &outcome {
        Ok(reply) => !is_verdict(reply.status().as_u16()),
        Err(refusal) => matches!(refusal, Refusal::Interrupted(_)),
    };
    outcome
}

impl Write<'_> {
    fn check(&mut self) -> Result<(), Refusal> {
        let (now, has_left) = (Instant::now(), std::mem::replace(&mut self.is_in_doubt, true));
        if let Some(ticket) = self.ticket.as_mut().filter(|ticket| now >= ticket.valid_until) {
            let renewed = self.charge.custody().may_write(now);
            ticket.valid_until = renewed
                .map_err(|lapsed| if has_left { Refusal::Interrupted(lapsed.to_string()) } else { lapsed })?;
        }
        Ok(())
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket.take() else { return };
        let mut custody = self.charge.custody();
        let is_news = if self.is_in_doubt {
            custody.abandon(ticket, self.request, Instant::now())
        } else {
            custody.end(ticket)
        };
        if is_news {
            self.pod.policy.news.notify_one();
        }
    }
}
