//! Checks one request against the relists that are pending: a read may have to expire, and a write may have to wait.

use std::sync::Arc;

use ctrlmesh_handover::relist::{InformerKey, ReadOutcome, RelistDecision, make_consistent};
use ctrlmesh_policy::lock::LeaderLocks;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{QueryString, RequestInfo, Verb, field_selector};
use http::header::ACCEPT_ENCODING;
use http::{Response, StatusCode};
use http_body_util::BodyExt;

use super::state::RelistState;
use crate::body::ResponseBody;
use crate::call::pages::ListDetail;
use crate::call::{Call, CallResult, ReplyWithoutSending, lookup};

/// Follows one request from its arrival to its reply.
pub struct RelistCheck<'a> {
    pub(super) relists: &'a Arc<RelistState>,
    /// The informer that the request is from. `None` unless it is a watch, or a list that could matter.
    pub(super) key: Option<InformerKey>,
    pub(super) decision: RelistDecision,
    /// How often the shard had changed when the request came in.
    handovers: u32,
    /// Whether informers were relisting then.
    was_relisting: bool,
    expected: Option<ExpectedRead>,
}

/// A read by an informer that is between two watches. While this lasts, the informer is known to be running.
struct ExpectedRead {
    relists: Arc<RelistState>,
    key: InformerKey,
    ended: ReadOutcome,
}

impl Drop for ExpectedRead {
    fn drop(&mut self) {
        self.relists.with(|tracker, now| tracker.end_read(self.key, self.ended, now));
    }
}

impl<'a> RelistCheck<'a> {
    /// It must come before any stage: an informer whose relist is delayed or refused must still be waited for.
    pub fn begin(relists: &'a Arc<RelistState>, call: &Call, request: Option<&RequestInfo>) -> Self {
        let matters =
            |it: &&RequestInfo| it.verb == Verb::Watch || it.verb == Verb::List && relists.tracks_lists();
        let key = request.filter(matters).map(|request| InformerKey::of(request, &call.query()));
        let expected = key
            .filter(|key| relists.tracks_lists() && relists.with(|tracker, _| tracker.begin_read(*key)))
            .map(|key| ExpectedRead { relists: relists.clone(), key, ended: ReadOutcome::Otherwise });
        Self {
            relists,
            key,
            decision: RelistDecision::default(),
            handovers: relists.handovers(),
            was_relisting: relists.is_relisting(),
            expected,
        }
    }

    /// Expires a read of the old shard, makes a relist consistent, and refuses a write that must wait for one.
    pub async fn admit(
        &mut self,
        locks: &LeaderLocks,
        call: &mut Call,
        request: Option<&RequestInfo>,
    ) -> Result<(), Refusal> {
        match (request, self.key) {
            (Some(request), Some(key)) if self.relists.tracks_lists() => {
                Box::pin(self.admit_read(call, request, key)).await
            }
            (Some(request), _)
                if self.relists.is_relisting() && request.is_write() && !request.is_for_election() =>
            {
                Box::pin(self.admit_write(locks, call, request)).await
            }
            // The relists have ended while the write's controllers were looked up, so it was decided on before.
            _ if self.was_relisting && call.top_name.is_some() => Err(Refusal::Relisting(Vec::new())),
            _ => Ok(()),
        }
    }

    /// Notes that `reply` has begun, or refuses it if it shows a shard that the pod no longer holds.
    pub fn conclude(
        self,
        call: &Call,
        request: Option<&RequestInfo>,
        reply: Response<ResponseBody>,
    ) -> CallResult {
        let is_accepted = reply.status().is_success() || reply.status() == StatusCode::SWITCHING_PROTOCOLS;
        let Some(request) = request.filter(|_| is_accepted) else { return Ok(reply) };
        if request.verb == Verb::List && self.is_overtaken(request) {
            return Err(Refusal::Expired);
        }
        let Some(mut expected) = self.expected else { return Ok(reply) };
        if request.verb == Verb::Watch {
            expected.ended = ReadOutcome::WatchStarted;
            return Ok(reply);
        }
        if call.query().first("continue").is_none_or(|token| token.is_empty()) {
            expected.ended = ReadOutcome::Listed;
        }
        Ok(reply.map(|list| {
            ResponseBody::new(list.map_frame(move |frame| {
                let _lasts_as_long_as_the_list = &expected;
                frame
            }))
        }))
    }

    /// Whether the shard changed while the apiserver was being asked. The reply would then show the old shard,
    /// under a version that may be newer than the change.
    pub(super) fn is_overtaken(&self, request: &RequestInfo) -> bool {
        self.relists.handovers() != self.handovers && self.relists.with(|tracker, _| tracker.affects(request))
    }

    async fn admit_write(
        &self,
        locks: &LeaderLocks,
        call: &mut Call,
        request: &RequestInfo,
    ) -> Result<(), Refusal> {
        let Some(name) = call.name_for_handover(request, locks).await? else { return Ok(()) };
        self.relists.with(|tracker, now| match tracker.refuses(request, &name) {
            true => Err(Refusal::Relisting(tracker.awaited(now))),
            false => Ok(()),
        })
    }

    async fn admit_read(
        &mut self,
        call: &mut Call,
        request: &RequestInfo,
        key: InformerKey,
    ) -> Result<(), Refusal> {
        self.decision = self.relists.with(|tracker, _| tracker.decide(key, request, &call.query()));
        // From Kubernetes 1.37 a streaming list may be compressed. Its bookmark must be seen, or a 410 be put into it.
        if request.verb == Verb::Watch && self.decision != RelistDecision::Pass {
            call.head.headers_mut().remove(ACCEPT_ENCODING);
        }
        match self.decision {
            RelistDecision::Expire if request.verb == Verb::List => Err(Refusal::Expired),
            // An expired watch is sent on, and ended once it has begun. That is the form in which an apiserver
            // expires one, and some clients take a 410 status for a passing failure.
            RelistDecision::Expire | RelistDecision::Pass => Ok(()),
            RelistDecision::Relist { .. } => {
                if self.relists.with(|tracker, _| tracker.needs_min_resource_version(request)) {
                    self.learn_min_resource_version(call, request).await?;
                }
                call.edit_query(|query| make_consistent(request, query))
            }
        }
    }

    /// Reads the resource's present version, by a list of one object that is made as the caller.
    async fn learn_min_resource_version(&self, call: &Call, request: &RequestInfo) -> Result<(), Refusal> {
        let mut query = QueryString::new("limit=1");
        if !request.name.is_empty() {
            // The caller may have the right to this object alone.
            query.set("fieldSelector", &field_selector::name_is(&request.name));
        }
        let mut pages = lookup::list(call, request, &query, ListDetail::Metadata)?;
        let version = match pages.next_or_error_reply().await {
            Err(ReplyWithoutSending::Refused(refusal)) => return Err(refusal),
            Err(ReplyWithoutSending::Answered(reply))
                if reply.status() == StatusCode::TOO_MANY_REQUESTS || reply.status().is_server_error() =>
            {
                let why = format!("it must learn the resource's version, and got {}", reply.status());
                return Err(Refusal::NotReady(why));
            }
            // The list itself will be told the same. A caller may have the right to watch and not to list, though.
            Err(ReplyWithoutSending::Answered(_)) if request.verb == Verb::List => return Ok(()),
            _ => pages.version().and_then(|version| version.parse().ok()),
        };
        if self.relists.handovers() == self.handovers {
            self.relists.with(|tracker, _| tracker.record_min_resource_version(request, version));
        }
        Ok(())
    }
}
