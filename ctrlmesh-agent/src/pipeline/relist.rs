//! Makes the operator relist after a live handover, and keeps it from writing to what it has gained until it has.
//!
//! Until a pod has had such a handover, all that happens here is that each watch takes a [`Seat`].

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use ctrlmesh_handover::relist::{Ended, InitialEvents, Key, Ruling, Ticket, make_consistent};
use ctrlmesh_policy::fault::expired_event;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::filter::Shape;
use ctrlmesh_wire::request::{Query, RequestInfo, Verb, field_selector};
use http::{Response, StatusCode, header};
use http_body_util::BodyExt;
use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;

use super::call::{Call, header_text};
use super::collection::{Page, Pages};
use super::{Outcome, watch};
use crate::body::Body;
use crate::pod::Pod;
use crate::policy::InForce;
use crate::relist::Relists;

/// What this stage knows of a list or watch.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    /// `None` for a list that could not matter when it came in.
    key: Option<Key>,
    handovers: u32,
    ruling: Ruling,
}

/// A read by an informer that is between two watches. While this lasts, the informer is known to be there.
pub struct Visit {
    relists: Arc<Relists>,
    key: Key,
    ended: Ended,
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.relists.with(|ledger, now| ledger.end_read(self.key, self.ended, now));
    }
}

/// Comes before all else: an informer whose relist is delayed or refused must still be waited for.
pub fn notice(pod: &Pod, call: &mut Call, request: Option<&RequestInfo>) -> Option<Visit> {
    let (request, relists) =
        (request.filter(|it| matches!(it.verb, Verb::List | Verb::Watch))?, &pod.policy.relists);
    call.reading.handovers = relists.handovers();
    let key =
        (request.verb == Verb::Watch || relists.heeds_lists()).then(|| Key::of(request, &call.query()))?;
    call.reading.key = Some(key);
    let is_expected = relists.heeds_lists() && relists.with(|ledger, _| ledger.begin_read(key));
    is_expected.then(|| Visit { relists: relists.clone(), key, ended: Ended::Otherwise })
}

pub async fn admit(
    pod: &Pod,
    policy: &InForce,
    call: &mut Call,
    request: Option<&RequestInfo>,
) -> Result<(), Refusal> {
    let relists = &pod.policy.relists;
    match (request, call.reading.key) {
        (Some(request), Some(key)) if relists.heeds_lists() => Box::pin(rule(pod, call, request, key)).await,
        (Some(request), _) if relists.withholds() && request.is_write() && !request.is_lease() => {
            Box::pin(withhold(relists, policy, call, request)).await
        }
        _ => Ok(()),
    }
}

async fn withhold(
    relists: &Relists,
    policy: &InForce,
    call: &mut Call,
    request: &RequestInfo,
) -> Result<(), Refusal> {
    let Some(named) = call.unless_lock(request, policy, request.namespace.is_empty()).await? else {
        return Ok(());
    };
    relists.with(|ledger, now| match ledger.refuses(request, &named.name) {
        true => Err(Refusal::Relisting(ledger.awaited(now))),
        false => Ok(()),
    })
}

async fn rule(pod: &Pod, call: &mut Call, request: &RequestInfo, key: Key) -> Result<(), Refusal> {
    let relists = &pod.policy.relists;
    call.reading.ruling = relists.with(|ledger, _| ledger.rule(key, request, &call.query()));
    match call.reading.ruling {
        Ruling::Expire if request.verb == Verb::List => Err(Refusal::Expired),
        // An expired watch is sent on, and ended once it has begun. That is the form in which an apiserver
        // expires one, and some clients take a 410 status for a passing failure.
        Ruling::Expire | Ruling::Pass => Ok(()),
        Ruling::Relist { .. } => {
            if relists.with(|ledger, _| ledger.wants_floor(request)) {
                learn_floor(pod, call, request).await?;
            }
            call.edit_query(|query| make_consistent(request, query))
        }
    }
}

/// Reads the resource's present version, by a list of one object that is made as the caller.
async fn learn_floor(pod: &Pod, call: &Call, request: &RequestInfo) -> Result<(), Refusal> {
    let mut query = Query::new("limit=1");
    if !request.name.is_empty() {
        // It may be allowed this object alone.
        query.set("fieldSelector", &field_selector::name_is(&request.name));
    }
    let mut pages = Pages::new(&call.aside(&request.collection_path(), &query, "*/*")?, request, None)?;
    let version = match pages.next(pod).await? {
        Page::Failed(reply)
            if reply.status() == StatusCode::TOO_MANY_REQUESTS || reply.status().is_server_error() =>
        {
            let why = format!("it must learn the resource's version, and got {}", reply.status());
            return Err(Refusal::NotReady(why));
        }
        // The list itself will be told the same. A caller may have the right to watch and not to list, though.
        Page::Failed(_) if request.verb == Verb::List => return Ok(()),
        _ => pages.version().and_then(|version| version.parse().ok()),
    };
    if pod.policy.relists.handovers() == call.reading.handovers {
        pod.policy.relists.with(|ledger, _| ledger.learn_floor(request, version));
    }
    Ok(())
}

/// Whether the shard changed while the apiserver was being asked. The reply would then show the old shard,
/// under a version that may be newer than the change.
fn is_overtaken(relists: &Relists, call: &Call, request: &RequestInfo) -> bool {
    relists.handovers() != call.reading.handovers && relists.with(|ledger, _| ledger.affects(request))
}

/// Comes after the reply has begun.
pub fn conclude(
    pod: &Pod,
    call: &Call,
    request: Option<&RequestInfo>,
    visit: Option<Visit>,
    reply: Response<Body>,
) -> Outcome {
    let is_accepted = reply.status().is_success() || reply.status() == StatusCode::SWITCHING_PROTOCOLS;
    let Some(request) = request.filter(|_| is_accepted) else { return Ok(reply) };
    if request.verb == Verb::List && is_overtaken(&pod.policy.relists, call, request) {
        return Err(Refusal::Expired);
    }
    let Some(mut visit) = visit else { return Ok(reply) };
    if request.verb == Verb::Watch {
        visit.ended = Ended::Seated;
        return Ok(reply);
    }
    if call.query().first("continue").is_none_or(|token| token.is_empty()) {
        visit.ended = Ended::Listed;
    }
    Ok(reply.map(|list| {
        Body::new(list.map_frame(move |frame| {
            let _lasts_as_long_as_the_list = &visit;
            frame
        }))
    }))
}

/// A watch's place in the ledger, through which a handover ends it.
pub struct Seat {
    relists: Arc<Relists>,
    ticket: Ticket,
    /// `None` once the watch must end.
    eviction: Option<oneshot::Receiver<()>>,
    initial_events: Option<Box<InitialEvents>>,
    form: (Encoding, Shape),
    /// Whether the caller is passed whole events only.
    is_filtered: bool,
    has_begun: bool,
}

impl Seat {
    /// For the watch that `reply` starts.
    pub fn take(
        pod: &Pod,
        call: &Call,
        request: &RequestInfo,
        reply: &Response<Body>,
        is_filtered: bool,
    ) -> Self {
        let (relists, form) = (pod.policy.relists.clone(), watch::form(call, reply));
        let ruling = if is_overtaken(&relists, call, request) { Ruling::Expire } else { call.reading.ruling };
        let key = call.reading.key.unwrap_or_else(|| Key::of(request, &call.query()));
        let (evict, eviction) = oneshot::channel();
        let ticket = relists.with(|ledger, now| ledger.seat(key, request, ruling, evict, now));
        relists.announce();
        let initial_events =
            (ruling == Ruling::Relist { is_streaming: true } && relists.withholds()).then(|| {
                Box::new(InitialEvents::new(form.1, header_text(reply.headers(), header::CONTENT_TYPE)))
            });
        let eviction = (ruling != Ruling::Expire).then_some(eviction);
        Self { relists, ticket, eviction, initial_events, form, is_filtered, has_begun: false }
    }

    /// Gives the watch's last bytes, when it must end. Ask before each read: an event of the old shard that passed
    /// after the change would leave the caller with a version that looks new.
    pub fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        // Unlike a poll, this answers also when the task has used up its turn.
        if let Some(eviction) = &mut self.eviction
            && eviction.try_recv() == Err(TryRecvError::Empty)
        {
            let _ = ready!(Pin::new(eviction).poll(cx));
        }
        self.eviction = None;
        // An unfiltered watch may be in mid-event. So it only ends, and gets its 410 when it resumes.
        let is_between_events = self.is_filtered || !self.has_begun;
        Poll::Ready(if is_between_events {
            expired_event(self.form.0, self.form.1).into()
        } else {
            Bytes::new()
        })
    }

    /// Notes what the caller is sent.
    pub fn pass(&mut self, chunk: &[u8]) {
        self.has_begun = true;
        if self.initial_events.take_if(|events| events.end_with(chunk)).is_some() {
            self.relists.with(|ledger, now| ledger.relisted(self.ticket, now));
            self.relists.announce();
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.relists.with(|ledger, now| ledger.leave(self.ticket, now));
    }
}
