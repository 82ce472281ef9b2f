//! Passes a watch on, and ends it for a fault, a handover or a stop of the agent.
//!
//! If the apiserver goes away or the agent stops, it ends cleanly. Without the agent, a client would see
//! its connection close, and resume from the last version that it saw. A reset stream would make it relist.

use std::future::pending;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use ctrlmesh_policy::fault::{InjectedWatchEnd, expired_event};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::filter::{ReplyFilter, ReplyKind};
use ctrlmesh_wire::request::RequestInfo;
use futures_util::future::BoxFuture;
use http::{Response, StatusCode, header};
use http_body::Frame;
use tracing::debug;

use super::filtered_body::FilteredBody;
use super::{RelayContext, tunnel};
use crate::body::{self, ResponseBody};
use crate::call::{Call, CallResult, header_text};
use crate::handover::relist::RegisteredWatch;
use crate::when_woken::WhenWoken;

/// Gives the last bytes of the watch that `reply` starts, when it must end. Until it is dropped, the watch counts as open.
fn ending(
    relay: &RelayContext<'_>,
    call: &Call,
    request: &RequestInfo,
    reply: &Response<ResponseBody>,
) -> BoxFuture<'static, Bytes> {
    let (open, draining) = (relay.metrics.traffic(request).open_watch(), relay.drain.begun());
    let fault = call.watch_end.map(|InjectedWatchEnd { after, expires }| {
        let (encoding, shape) = form(call, reply);
        let last_bytes = if expires { expired_event(encoding, shape).into() } else { Bytes::new() };
        Box::pin(async move {
            tokio::time::sleep(after).await;
            last_bytes
        })
    });
    Box::pin(async move {
        let _open = open;
        let fault = async {
            match fault {
                Some(fault) => fault.await,
                None => pending().await,
            }
        };
        tokio::select! {
            () = draining => Bytes::new(),
            last_bytes = fault => last_bytes,
        }
    })
}

/// How the events of the watch that `reply` starts are written.
fn form(call: &Call, reply: &Response<ResponseBody>) -> (Encoding, ReplyKind) {
    // A 101 has no Content-Type, so there the apiserver's choice is taken to be the caller's first.
    let (shape, media_type) = match reply.status() {
        StatusCode::SWITCHING_PROTOCOLS => {
            (ReplyKind::WebSocket, call.header(header::ACCEPT).and_then(|it| it.split(',').next()))
        }
        _ => (ReplyKind::Watch, header_text(reply.headers(), header::CONTENT_TYPE)),
    };
    (media_type.and_then(Encoding::of_content_type).unwrap_or(Encoding::Json), shape)
}

/// Passes on the watch that `reply` starts, over HTTP or a WebSocket.
pub fn pass_on(
    relay: &RelayContext<'_>,
    call: &mut Call,
    request: &RequestInfo,
    mut reply: Response<ResponseBody>,
    filter: Option<ReplyFilter>,
) -> CallResult {
    let is_upgrade = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
    if !is_upgrade && !reply.status().is_success() {
        return Ok(reply);
    }
    let ending = ending(relay, call, request, &reply);
    let registration =
        RegisteredWatch::new(relay.relist, call, request, &reply, form(call, &reply), filter.is_some());
    if is_upgrade {
        return tunnel::open(
            relay.drain,
            call,
            &mut reply,
            Some(tunnel::WebSocketWatch { filter, ending, registration }),
        )
        .map(|()| reply);
    }
    Ok(reply.map(|events| {
        let events = match filter {
            Some(filter) => ResponseBody::new(FilteredBody::new(events, filter)),
            None => events,
        };
        ResponseBody::new(WatchBody { events, ending: Some(WhenWoken::new(ending)), registration })
    }))
}

struct WatchBody {
    events: ResponseBody,
    /// Resolves to the watch's last bytes when it must end. `None` once it has.
    ending: Option<WhenWoken<BoxFuture<'static, Bytes>>>,
    registration: RegisteredWatch,
}

impl WatchBody {
    fn end(&mut self, last_bytes: Bytes) -> Option<Result<Frame<Bytes>, Refusal>> {
        (self.events, self.ending) = (body::full(Bytes::new()), None);
        (!last_bytes.is_empty()).then(|| Ok(Frame::data(last_bytes)))
    }
}

impl http_body::Body for WatchBody {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let Self { events, ending, registration } = &mut *self;
        if ending.is_some()
            && let Poll::Ready(last_bytes) = registration.poll_end(cx)
        {
            return Poll::Ready(self.end(last_bytes));
        }
        match (Pin::new(&mut *events).poll_frame(cx), ending.as_mut()) {
            // The watch is ended only while no data is ready. That is usually between two events, and always so
            // behind the filter.
            (Poll::Pending, Some(end)) => {
                let last_bytes = ready!(Pin::new(end).poll(cx));
                Poll::Ready(self.end(last_bytes))
            }
            (Poll::Ready(Some(Ok(frame))), _) => {
                registration.pass(frame.data_ref().map_or(&[], |data| data));
                Poll::Ready(Some(Ok(frame)))
            }
            (Poll::Ready(Some(Err(Refusal::Interrupted(cause)))), _) => {
                debug!(cause, "the apiserver broke off a watch");
                Poll::Ready(None)
            }
            (polled, _) => polled,
        }
    }
}
