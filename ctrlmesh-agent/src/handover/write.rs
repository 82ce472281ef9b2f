//! Refuses a write that the pod must leave to another pod, and follows any other write to its end.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Instant;

use ctrlmesh_handover::fence::WritePermit;
use ctrlmesh_policy::lock::LeaderLocks;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{RequestInfo, is_conclusive_status};

use super::fence::HandoverFence;
use crate::call::{Call, CallResult};

/// A write that a handover waits for. It ends when it is dropped, which hyper does if the caller hangs up.
pub struct InFlightWrite<'a> {
    fence: &'a HandoverFence,
    request: Option<&'a RequestInfo>,
    write_permit: Option<WritePermit>,
    /// Whether the apiserver may have the write, and has not said what became of it.
    is_in_doubt: bool,
}

/// Lets a write pass `fence`. `None` for a write to a leader lock, which no handover waits for.
pub async fn admit_write<'a>(
    fence: &'a HandoverFence,
    locks: &LeaderLocks,
    call: &mut Call,
    request: Option<&'a RequestInfo>,
) -> Result<Option<InFlightWrite<'a>>, Refusal> {
    if let Some(request) = request
        && call.own_lock(request, locks).await?.is_some()
    {
        return Ok(None);
    }
    let is_plain = !fence.lock().needs_names();
    let name = request.map_or("", |it| &it.name);
    let begun = if is_plain { fence.lock().begin(request, name, Instant::now()).ok() } else { None };
    let write_permit = match begun {
        Some(write_permit) => Some(write_permit),
        None => Box::pin(admit_by_name(fence, locks, call, request)).await?,
    };
    Ok(write_permit.map(|write_permit| InFlightWrite {
        fence,
        request,
        write_permit: Some(write_permit),
        is_in_doubt: false,
    }))
}

/// The slow path, for a pod that is fenced, has been, or has no valid Lease. It reads a create's name from its body.
async fn admit_by_name(
    fence: &HandoverFence,
    locks: &LeaderLocks,
    call: &mut Call,
    request: Option<&RequestInfo>,
) -> Result<Option<WritePermit>, Refusal> {
    let name = match request {
        Some(request) => match call.name_for_handover(request, locks).await? {
            Some(name) => name,
            None => return Ok(None),
        },
        None => String::new(),
    };
    fence.wait_for_first_renewal().await?;
    fence.lock().begin(request, &name, Instant::now()).map(Some)
}

impl InFlightWrite<'_> {
    /// Drives `sending`, but not once the Lease has lapsed: a caller can take any time over its body.
    pub async fn send(mut self, mut sending: Pin<&mut impl Future<Output = CallResult>>) -> CallResult {
        let outcome = poll_fn(|cx| match self.check_lease() {
            Ok(()) => sending.as_mut().poll(cx),
            Err(lapsed) => Poll::Ready(Err(lapsed)),
        });
        let outcome = outcome.await;
        self.is_in_doubt = match &outcome {
            Ok(reply) => !is_conclusive_status(reply.status().as_u16()),
            Err(refusal) => matches!(refusal, Refusal::Interrupted(_)),
        };
        outcome
    }

    fn check_lease(&mut self) -> Result<(), Refusal> {
        let (now, may_have_been_sent) = (Instant::now(), std::mem::replace(&mut self.is_in_doubt, true));
        if let Some(write_permit) =
            self.write_permit.as_mut().filter(|write_permit| now >= write_permit.valid_until)
        {
            let renewed = self.fence.lock().may_write(now);
            write_permit.valid_until = renewed.map_err(|lapsed| {
                if may_have_been_sent { Refusal::Interrupted(lapsed.to_string()) } else { lapsed }
            })?;
        }
        Ok(())
    }
}

impl Drop for InFlightWrite<'_> {
    fn drop(&mut self) {
        let Some(write_permit) = self.write_permit.take() else { return };
        let mut fence = self.fence.lock();
        let changes_report = if self.is_in_doubt {
            fence.abandon(write_permit, self.request, Instant::now())
        } else {
            fence.end(write_permit)
        };
        if changes_report {
            self.fence.report_changed.notify_one();
        }
    }
}
