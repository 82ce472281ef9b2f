//! Counts what a pod holds of a node's agent, against its [`PodBudgetLimits`]. A sidecar has its container's limits instead.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use ctrlmesh_policy::budget::{PodBudgetLimits, affords_descriptor, is_election};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::RequestInfo;
use http::Response;
use http_body::{Frame, SizeHint};
use nix::sys::statvfs::statvfs;

use crate::body::ResponseBody;
use crate::drain::Drain;
use crate::http_limits::STREAM_WINDOW;

/// The limits that a node's agent sets for each of its pods.
#[derive(Clone, Copy)]
pub struct BudgetLimits {
    pub limits: PodBudgetLimits,
    /// How many file descriptors the whole process may have.
    pub descriptors: u64,
}

/// What one pod is using of a node's agent.
pub struct PodBudget {
    budget_limits: BudgetLimits,
    /// Knows how many connections the pod has.
    drain: Drain,
    requests: AtomicU64,
    unread: AtomicU64,
    spooled: AtomicU64,
}

impl PodBudget {
    pub fn new(budget_limits: BudgetLimits, drain: Drain) -> Arc<Self> {
        Arc::new(Self { budget_limits, drain, requests: 0.into(), unread: 0.into(), spooled: 0.into() })
    }

    fn admit(self: &Arc<Self>, request: Option<&RequestInfo>) -> Result<Arc<InFlightRequest>, Refusal> {
        let is_election = request.is_some_and(is_election);
        self.budget_limits.limits.admit(
            self.requests.load(Relaxed),
            self.unread.load(Relaxed),
            is_election,
        )?;
        self.requests.fetch_add(1, Relaxed);
        Ok(Arc::new(InFlightRequest { budget: self.clone(), unread: 0.into(), is_election }))
    }

    /// Whether the pod may have one more socket or file.
    pub fn has_descriptor(&self) -> bool {
        let load = self.drain.running() as u64 + self.requests.load(Relaxed);
        let next = io::stderr().as_fd().try_clone_to_owned().map(|next| next.as_raw_fd().unsigned_abs());
        next.is_ok_and(|next| affords_descriptor(next.into(), self.budget_limits.descriptors, load))
    }

    /// An empty reservation of disk space, for a list that may be spooled.
    pub fn spool_reservation(self: &Arc<Self>) -> SpoolReservation {
        SpoolReservation { budget: self.clone(), bytes: 0 }
    }
}

/// A request's part of its pod's budget. It is empty in a sidecar, which has no budget.
pub struct RequestPermit(Option<Arc<InFlightRequest>>);

/// Counts a request against `budget`, or refuses it if the pod has too many open or too much unread.
pub fn admit(
    budget: Option<&Arc<PodBudget>>,
    request: Option<&RequestInfo>,
) -> Result<RequestPermit, Refusal> {
    budget.map(|budget| budget.admit(request)).transpose().map(RequestPermit)
}

impl RequestPermit {
    /// Makes the permit last until the last byte of `reply` has been sent, which can be long after its body has ended.
    pub fn hold_during(self, reply: Response<ResponseBody>) -> Response<ResponseBody> {
        let Some(request) = self.0 else { return reply };
        reply.map(|body| ResponseBody::new(BudgetedBody { body, request, is_held_up: false }))
    }
}

/// A request that counts against a budget until it is dropped.
struct InFlightRequest {
    budget: Arc<PodBudget>,
    unread: AtomicU64,
    is_election: bool,
}

impl InFlightRequest {
    fn count_unread(self: &Arc<Self>, data: Bytes) -> Result<Bytes, Refusal> {
        let PodBudget { budget_limits, unread, .. } = &*self.budget;
        if !self.is_election {
            budget_limits.limits.pass_on(unread.load(Relaxed), self.unread.load(Relaxed))?;
        }
        for count in [unread, &self.unread] {
            count.fetch_add(data.len() as u64, Relaxed);
        }
        Ok(Bytes::from_owner(UnreadChunk { data, request: self.clone() }))
    }
}

impl Drop for InFlightRequest {
    fn drop(&mut self) {
        self.budget.requests.fetch_sub(1, Relaxed);
    }
}

/// A part of a reply, which the connection drops once it has written it.
struct UnreadChunk {
    data: Bytes,
    request: Arc<InFlightRequest>,
}

impl AsRef<[u8]> for UnreadChunk {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for UnreadChunk {
    fn drop(&mut self) {
        for count in [&self.request.budget.unread, &self.request.unread] {
            count.fetch_sub(self.data.len() as u64, Relaxed);
        }
    }
}

/// A reply's body, whose unread bytes count against the pod's budget.
struct BudgetedBody {
    body: ResponseBody,
    request: Arc<InFlightRequest>,
    /// True from when the body gives data until it is asked for more, which is at once unless the caller has stopped reading.
    /// Meanwhile the apiserver can fill the stream's window, so that counts as unread.
    is_held_up: bool,
}

impl BudgetedBody {
    fn set_held_up(&mut self, is_held_up: bool) {
        match (std::mem::replace(&mut self.is_held_up, is_held_up), is_held_up) {
            (false, true) => _ = self.request.budget.unread.fetch_add(STREAM_WINDOW.into(), Relaxed),
            (true, false) => _ = self.request.budget.unread.fetch_sub(STREAM_WINDOW.into(), Relaxed),
            _ => {}
        }
    }
}

impl Drop for BudgetedBody {
    fn drop(&mut self) {
        self.set_held_up(false);
    }
}

impl http_body::Body for BudgetedBody {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        self.set_held_up(false);
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        Poll::Ready(frame.map(|frame| match frame?.into_data() {
            Ok(data) => self.request.count_unread(data).inspect(|_| self.set_held_up(true)).map(Frame::data),
            Err(trailers) => Ok(trailers),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// The disk space that one spooled list takes of its pod's budget.
pub struct SpoolReservation {
    budget: Arc<PodBudget>,
    bytes: u64,
}

impl SpoolReservation {
    /// Grows the reservation to `bytes` in all, for a file in `dir`.
    pub fn grow_to(&mut self, bytes: u64, dir: &Path) -> Result<(), Refusal> {
        if self.bytes == 0 && !self.budget.has_descriptor() {
            return Err(Refusal::OverBudget(NO_DESCRIPTOR.to_owned()));
        }
        let (PodBudget { budget_limits, spooled, .. }, more) = (&*self.budget, bytes - self.bytes);
        // If the disk cannot be asked, writing to it will say why.
        let free =
            statvfs(dir).map_or(u64::MAX, |it| it.blocks_available().saturating_mul(it.fragment_size()));
        budget_limits.limits.spool(spooled.load(Relaxed) + more, free)?;
        spooled.fetch_add(more, Relaxed);
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for SpoolReservation {
    fn drop(&mut self) {
        self.budget.spooled.fetch_sub(self.bytes, Relaxed);
    }
}

pub const NO_DESCRIPTOR: &str = "the node's agent keeps its last descriptors for pods that have fewer open";
