//! The write fence: a pod makes only the writes that its shard may make, and that no handover forbids.
//!
//! Which shard may write what is decided by [`Shard::permission`]. This stage finds out what that needs to know of
//! the object, and answers a forbidden write that would change nothing with the reply to its dry run.

mod by_object;
mod lookups;
mod shared_write;
#[cfg(test)]
mod tests;

use std::pin::Pin;
use std::time::Instant;

use ctrlmesh_policy::breaker::may_write;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::{Shard, WriteDenial, WritePermission, is_never_fenced};
use ctrlmesh_wire::request::{RequestInfo, Verb};
use http::StatusCode;

use self::lookups::{WriteEffect, deletes_only_children, effect_of, is_exempt};
use self::shared_write::SharedWrite;
use crate::call::{Call, CallResult, ReplyWithoutSending};
use crate::handover::{HandoverFence, InFlightWrite, admit_write};
use crate::metrics::PodMetrics;
use crate::policy::ActivePolicy;
use crate::stuck::StuckDetector;

/// Refuses the writes that are another pod's to make.
pub struct FenceStage<'a> {
    /// `None` with a policy file, where there are no handovers.
    pub handover: Option<&'a HandoverFence>,
    pub stuck: &'a StuckDetector,
    pub metrics: &'a PodMetrics,
}

/// What must follow a call that has passed the fence. For a read, that is nothing.
#[derive(Default)]
pub struct FencedWrite<'a> {
    /// Set if a handover must wait for the write to end.
    in_flight: Option<InFlightWrite<'a>>,
    /// Set if other shards may write its object too.
    shared: Option<Box<SharedWrite>>,
}

/// Why the table of writers lets a write pass.
enum OwnerCheck {
    /// The shard may make it.
    Permitted(Option<Box<SharedWrite>>),
    /// No fence applies to it.
    Exempt,
}

impl<'a> FenceStage<'a> {
    /// A write that is forbidden and would change nothing ends in the apiserver's answer to a dry run of it.
    pub async fn admit(
        &self,
        policy: &ActivePolicy,
        call: &mut Call,
        request: Option<&'a RequestInfo>,
    ) -> Result<FencedWrite<'a>, ReplyWithoutSending> {
        if !may_write(call.head.method().as_str(), request, call.upgrade.is_some())
            || request.is_some_and(is_never_fenced)
        {
            return Ok(FencedWrite::default());
        }
        let mut shared = None;
        if let Some((request, shard)) = request.zip(policy.shard.as_ref())
            // Most writes are in one of the shard's own namespaces, and need no closer look.
            && (request.namespace.is_empty()
                || shard.is_by_object()
                || shard.is_keyed_on_labels_alone()
                || shard.permission(request, &request.name) != WritePermission::Owner)
        {
            match Box::pin(self.check_owner(policy, shard, call, request)).await? {
                OwnerCheck::Permitted(write) => shared = write,
                OwnerCheck::Exempt => return Ok(FencedWrite::default()),
            }
        }
        let Some(fence) = self.handover else { return Ok(FencedWrite { in_flight: None, shared }) };
        match (admit_write(fence, &policy.locks, call, request).await, request) {
            (Err(Refusal::Fenced(_)), Some(request))
                if Box::pin(is_exempt(&policy.pod, call, request)).await? =>
            {
                Ok(FencedWrite::default())
            }
            (in_flight, _) => Ok(FencedWrite { in_flight: in_flight?, shared }),
        }
    }

    async fn check_owner(
        &self,
        policy: &ActivePolicy,
        shard: &Shard,
        call: &mut Call,
        request: &RequestInfo,
    ) -> Result<OwnerCheck, ReplyWithoutSending> {
        let Some(write) = call.unless_lock(request, &policy.locks, true).await? else {
            return Ok(OwnerCheck::Exempt);
        };
        // Standby could end during the look-ups, and let a write pass that was decided on before the old owner's last.
        let standby =
            self.handover.filter(|_| shard.is_by_object()).and_then(|it| it.lock().standby_refusal(&write));
        if let Some(refusal) = standby {
            return if is_exempt(&policy.pod, call, &write).await? {
                Ok(OwnerCheck::Exempt)
            } else {
                Err(refusal.into())
            };
        }
        let permission = match by_object::permission(shard, call, &write).await {
            Ok(permission) => permission,
            Err(_) if is_exempt(&policy.pod, call, &write).await? => return Ok(OwnerCheck::Exempt),
            Err(_) if !shard.fences_writes() => return Ok(OwnerCheck::Permitted(None)),
            Err(failure) => return Err(failure),
        };
        let has_other_owners = || {
            shard.is_keyed_on_labels_alone() && shard.view(&write).is_shared(&write.namespace, &write.name)
        };
        let denial = match permission {
            WritePermission::Owner if !has_other_owners() => return Ok(OwnerCheck::Permitted(None)),
            WritePermission::Owner | WritePermission::AnyShard => {
                return Ok(OwnerCheck::Permitted(SharedWrite::observe(self.stuck, call, &write).await?));
            }
            WritePermission::OwnerIfChild
                if !shard.fences_writes() || deletes_only_children(call, &write).await? =>
            {
                self.stuck.lock().refusals.resolve(&write);
                return Ok(OwnerCheck::Permitted(None));
            }
            WritePermission::OwnerIfChild => WriteDenial::Undeletable,
            WritePermission::Denied(denial) => denial,
        };
        if is_exempt(&policy.pod, call, &write).await? {
            return Ok(OwnerCheck::Exempt);
        }
        if !shard.fences_writes() {
            self.metrics.count_write_outside_shard(request);
            return Ok(OwnerCheck::Permitted(SharedWrite::observe(self.stuck, call, &write).await?));
        }

        // Operators make sure of a Namespace by creating it, whether or not they watch Namespaces.
        let is_visible =
            denial != WriteDenial::Hidden || write.is("", "namespaces") && write.verb == Verb::Create;
        let version =
            match if is_visible { effect_of(call, &write).await? } else { WriteEffect::Changes(None) } {
                WriteEffect::None(reply) => {
                    // A conflict or an outage says nothing of whether the operator still wants the write.
                    let status = reply.status();
                    if status.is_success() || status == StatusCode::NOT_FOUND || write.verb == Verb::Create {
                        self.stuck.lock().refusals.resolve(&write);
                    }
                    return Err(ReplyWithoutSending::Answered(Box::new(reply)));
                }
                WriteEffect::Changes(version) => version,
            };
        self.metrics.count_write_outside_shard(request);
        let delay = self.stuck.lock().refusals.record(&write, denial, version, Instant::now());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        Err(denial.refusal(&write, shard.name()).into())
    }
}

impl FencedWrite<'_> {
    /// Drives `sending`, for as long as the pod may write.
    pub async fn send(&mut self, sending: Pin<&mut impl Future<Output = CallResult>>) -> CallResult {
        match self.in_flight.take() {
            Some(write) => write.send(sending).await,
            None => sending.await,
        }
    }

    /// Notes how the apiserver has answered `call`, so that shards which overwrite each other can be reported.
    pub fn conclude(self, stuck: &StuckDetector, call: &Call, status: StatusCode) {
        self.shared.inspect(|write| write.conclude(stuck, call, status));
    }
}
