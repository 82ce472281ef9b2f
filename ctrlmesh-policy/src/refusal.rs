//! Why the agent answers a request itself, and the one place where that becomes a Kubernetes `Status`.

use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::protobuf;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use serde_json::{Value, json};

use crate::outcome::FORWARDED;

/// Why the agent answers a request itself, in place of the apiserver or an outside host.
///
/// None is a 404, unless the apiserver said so or a fault asks for one: an operator would clean up after the object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The agent cannot tell yet what this pod may see.
    #[error("the agent is not ready: {0}")]
    NotReady(String),
    /// The pod is using as much of the node agent as one pod may.
    #[error("this pod is over its budget: {0}")]
    OverBudget(String),
    /// The `deletecollection` would reach outside the named ShardingConfig.
    #[error("it is outside this pod's shard, ShardingConfig {0}")]
    OutsideShard(String),
    /// The object is not one that this shard may write.
    #[error("{message}")]
    NotPermitted {
        /// Why the shard may not write it, and what to add to the policy.
        message: String,
        /// Whether the shard sees the object and another owns it. A healthy operator meets that, and settles once
        /// the owner has written.
        is_routine: bool,
    },
    /// The write is to what the shard has just gained, and the operator's informers on these resources have yet to relist.
    #[error("this pod's shard has just gained it, and the operator's caches may not show all of it yet{}", still_to_relist(.0))]
    Relisting(Vec<String>),
    /// The list would continue from what was read before a handover.
    #[error(
        "this pod's shard has changed since the list began; list again, with no version or continue token"
    )]
    Expired,
    /// A handover forbids the write, for this reason.
    #[error("{0}")]
    Fenced(&'static str),
    /// The agent's Lease has expired, so the manager may have given the write's object to another pod.
    #[error("the agent has not been able to renew its Lease, so another pod may own the object by now")]
    LeaseExpired,
    /// The apiserver forbade a request for the leader lock under its new name.
    #[error("{said}. The leader lock is renamed; if RBAC is the cause, add this to the Role's rules: {rule}")]
    LockForbidden {
        /// The apiserver's own message.
        said: String,
        /// The RBAC rule that the request needs.
        rule: String,
    },
    /// The write carries the CA that only this pod trusts.
    #[error(
        "it carries this pod's private CA from ca.crt, with which nobody else can verify the apiserver; if the \
         operator must publish ca.crt, annotate its pod template with {}: \"true\"",
        ctrlmesh_api::resource::keys::KEEP_CLUSTER_CA
    )]
    PodCa,
    /// A rule of a CircuitBreaker refuses the request.
    #[error("{message}")]
    Breaker {
        /// Which rule refuses, why, and how its breaker closes.
        message: String,
        /// The status code that the rule asks for.
        code: u16,
        /// In how many seconds the same request would pass, if that is soon.
        retry_after: Option<u32>,
    },
    /// The named CircuitBreaker has paused writes.
    #[error("CircuitBreaker {0} has writes: Paused")]
    Paused(String),
    /// The pod's writes must be dry runs, and this one would really be applied.
    #[error("{cause}, and {why}")]
    NoDryRun {
        /// Why the pod's writes must be dry runs.
        cause: String,
        /// Why this write cannot be a dry run.
        why: String,
    },
    /// A canary writes to an object that every shard sees, and the write cannot be a dry run, for this reason.
    #[error("the root has rollout.dryRunShared, every shard sees this object, and {0}")]
    NoSharedDryRun(String),
    /// The `trafficInterceptRules` do not allow this call to an outside host, for this reason.
    #[error("{0}")]
    EgressDenied(String),
    /// A pod whose writes are paused or dry runs calls an outside host that no Whitelist rule names.
    #[error("{0}")]
    EgressPaused(String),
    /// The request names another host than the one that its connection is for.
    #[error("this connection is for {0}")]
    Misdirected(String),
    /// An outside host gave no answer.
    #[error("{0}")]
    HostFailed(String),
    /// The caller has presented a client certificate that the agent cannot present in its turn.
    #[error("the client certificate is in none of the kubeconfigs that the pod names for {0}")]
    UnknownCertificate(String),
    /// No pod can answer this webhook call, for this reason.
    #[error("{0}")]
    NoOwner(String),
    /// The apiserver refused a request that the agent had to make first, as it would have refused this one.
    #[error("{said}")]
    Relayed {
        /// The apiserver's status code.
        code: u16,
        /// The apiserver's message.
        said: String,
    },
    /// A FaultInjection aborts the request.
    #[error("failure injected by {fault}")]
    Fault {
        /// The name of the FaultInjection, and of the entry in it.
        fault: String,
        /// The status code to answer with.
        code: u16,
    },
    /// The agent must read the request, and cannot.
    #[error("{0}")]
    BadRequest(String),
    /// The agent must read the body, and it is longer than the apiserver would take.
    #[error("the request body is larger than 3 MiB")]
    BodyTooLarge,
    /// Nothing was sent, because no connection could be made.
    #[error("the apiserver cannot be reached: {0}")]
    Unreachable(String),
    /// The apiserver said that it never looked at the request, but its body cannot be sent again.
    #[error("the apiserver closed the connection before it processed the request; send it again")]
    Unprocessed,
    /// The request was sent, and may have been applied.
    #[error("the connection to the apiserver failed before its reply was complete: {0}")]
    Interrupted(String),
    /// The apiserver answered with something that the shard's filter cannot be applied to.
    #[error("the apiserver's reply cannot be filtered: {0}")]
    Unfilterable(String),
}

/// The HTTP reply for a [`Refusal`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusalResponse {
    /// The status code.
    pub code: u16,
    /// The `Retry-After` header, in seconds. Clients retry by themselves when it is there.
    pub retry_after: Option<u32>,
    /// The `Status` object.
    pub status: Value,
}

impl Refusal {
    /// The refusal as a log may have it. The apiserver's own message can quote a request's query.
    pub fn for_log(&self) -> String {
        match self {
            Self::Relayed { code, .. } => format!("the apiserver answered {code}"),
            other => other.to_string(),
        }
    }

    /// The HTTP reply that tells the caller of `request` about this refusal.
    pub fn response(&self, request: Option<&RequestInfo>) -> RefusalResponse {
        // On a 5xx an informer relists; on a 429 it resumes its watch where it was.
        let is_watch = request.is_some_and(|request| request.verb == Verb::Watch);
        let (code, retry_after) = match self {
            Self::NotReady(_) | Self::LeaseExpired | Self::OverBudget(_) | Self::Unprocessed => {
                (429, Some(1))
            }
            Self::Unreachable(_) | Self::Interrupted(_) if is_watch => (429, Some(1)),
            Self::Unreachable(_) => (503, None),
            // client-go sends a read again by itself when its own connection is reset.
            Self::Interrupted(_) if request.is_none_or(|it| matches!(it.verb, Verb::Get | Verb::List)) => {
                (502, Some(1))
            }
            Self::Interrupted(_) | Self::Unfilterable(_) => (502, None),
            // Some clients resend on a 429 or a 5xx by themselves, and the operator decided on this write from an
            // incomplete cache.
            Self::Relisting(_) => (403, None),
            Self::Expired => (410, None),
            Self::OutsideShard(_)
            | Self::NotPermitted { .. }
            | Self::Fenced(_)
            | Self::LockForbidden { .. } => (403, None),
            Self::Breaker { code, retry_after, .. } => (*code, *retry_after),
            Self::Paused(_) | Self::NoDryRun { .. } | Self::NoSharedDryRun(_) | Self::EgressPaused(_) => {
                (429, None)
            }
            Self::EgressDenied(_) | Self::PodCa => (403, None),
            Self::Misdirected(_) => (421, None),
            Self::HostFailed(_) => (502, None),
            Self::UnknownCertificate(_) => (401, None),
            Self::NoOwner(_) => (503, None),
            // The apiserver's own 429 always says when to try again.
            Self::Fault { code, .. } | Self::Relayed { code, .. } => (*code, (*code == 429).then_some(1)),
            Self::BadRequest(_) => (400, None),
            Self::BodyTooLarge => (413, None),
        };
        let mut details = json!({});
        let mut message = format!("ctrlmesh: {self}");
        if let Some(request) = request {
            details = json!({"group": request.group, "kind": request.resource, "name": request.name});
            message = format!("ctrlmesh: cannot {request}: {self}");
        }
        if let Some(seconds) = retry_after {
            details["retryAfterSeconds"] = seconds.into();
        }
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": message, "reason": reason(code, request), "details": details, "code": code,
        });
        RefusalResponse { code, retry_after, status }
    }

    /// The value of the metrics' and the access log's `outcome`.
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::NotReady(_) => "not_ready",
            Self::OverBudget(_) => "over_budget",
            Self::NotPermitted { is_routine: true, .. } => "not_owner",
            Self::OutsideShard(_) | Self::NotPermitted { .. } => "outside_shard",
            Self::Relisting(_) => "relisting",
            Self::Expired => "expired",
            Self::Fenced(_) => "fenced",
            Self::LeaseExpired => "lease_lapsed",
            Self::LockForbidden { .. } => "lock_forbidden",
            Self::PodCa => "pod_ca",
            Self::Breaker { .. } => "breaker",
            Self::Paused(_) | Self::EgressPaused(_) => "paused",
            Self::EgressDenied(_) => "denied",
            Self::UnknownCertificate(_) => "unknown_certificate",
            Self::NoOwner(_) => "no_owner",
            Self::Fault { .. } => "fault",
            Self::Relayed { .. } => FORWARDED,
            Self::NoDryRun { .. } | Self::NoSharedDryRun(_) => "no_dry_run",
            Self::BadRequest(_) | Self::BodyTooLarge | Self::Misdirected(_) => "bad_request",
            Self::Unreachable(_) | Self::Unprocessed | Self::Interrupted(_) | Self::HostFailed(_) => {
                "upstream_error"
            }
            Self::Unfilterable(_) => "unfilterable",
        }
    }
}

fn still_to_relist(resources: &[String]) -> String {
    if resources.is_empty() { String::new() } else { format!("; still to relist: {}", resources.join(", ")) }
}

/// The `message` of a `Status` that the apiserver sent as JSON or protobuf.
pub fn status_message(encoding: Encoding, status: &[u8]) -> Option<String> {
    const MESSAGE: u64 = 3;
    if encoding == Encoding::Protobuf {
        let message = protobuf::get(protobuf::unwrap(status).ok()?, &[MESSAGE]).ok()??;
        return String::from_utf8(message.to_vec()).ok();
    }
    serde_json::from_slice::<Value>(status).ok()?["message"].as_str().map(str::to_owned)
}

/// The `StatusReason` that the apiserver gives with `code`.
fn reason(code: u16, request: Option<&RequestInfo>) -> &'static str {
    match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        405 => "MethodNotAllowed",
        406 => "NotAcceptable",
        409 if request.is_some_and(|it| it.verb == Verb::Create && it.subresource.is_empty()) => {
            "AlreadyExists"
        }
        409 => "Conflict",
        410 => "Expired",
        413 => "RequestEntityTooLarge",
        415 => "UnsupportedMediaType",
        422 => "Invalid",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        500.. => "InternalError",
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::request;

    #[test]
    fn a_watch_is_told_to_retry_where_a_list_is_told_of_the_outage() {
        let refusal = Refusal::Unreachable("connection refused".into());
        let watch = refusal.response(Some(&request("GET /api/v1/pods?watch=1")));
        let list = refusal.response(Some(&request("GET /api/v1/pods")));
        assert_eq!((watch.code, watch.retry_after), (429, Some(1)));
        assert_eq!((list.code, list.retry_after), (503, None));
    }

    #[test]
    fn a_write_that_may_have_been_applied_invites_no_retry() {
        let answer = Refusal::Interrupted("reset".into()).response(Some(&request("POST /api/v1/namespaces")));
        assert_eq!((answer.code, answer.retry_after), (502, None));
        let read = Refusal::Interrupted("reset".into()).response(Some(&request("GET /api/v1/namespaces")));
        assert_eq!((read.code, read.retry_after), (502, Some(1)));
    }

    #[test]
    fn a_status_names_the_request_and_the_resource_behind_the_refusal() {
        let delete = request("DELETE /api/v1/namespaces/a/pods/b");
        let status = Refusal::OutsideShard("east".into()).response(Some(&delete)).status;
        assert_eq!(status["reason"], "Forbidden");
        assert_eq!(
            status["message"],
            r#"ctrlmesh: cannot delete pods "b" in namespace "a": it is outside this pod's shard, ShardingConfig east"#
        );
    }
}
