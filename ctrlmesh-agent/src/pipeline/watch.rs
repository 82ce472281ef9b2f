//! Ends a watch cleanly when the apiserver goes away or the agent stops.
//!
//! Without the agent, a client would see its connection close, and resume from the last version that
//! it saw. A reset stream would make it relist.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use ctrlmesh_api::refusal::Refusal;
use http::{Response, StatusCode};
use http_body::Frame;
use tokio_util::sync::WaitForCancellationFutureOwned;
use tracing::debug;

use crate::body::Body;
use crate::pod::Pod;

pub fn relay(pod: &Pod, reply: Response<Body>) -> Response<Body> {
    if reply.status() != StatusCode::OK {
        return reply;
    }
    reply.map(|events| Body::new(Watch { events, draining: Box::pin(pod.drain.begun()) }))
}

struct Watch {
    events: Body,
    draining: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl http_body::Body for Watch {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        match Pin::new(&mut self.events).poll_frame(cx) {
            // Only in a pause, which is as a rule between two events.
            Poll::Pending => self.draining.as_mut().poll(cx).map(|()| None),
            Poll::Ready(Some(Err(Refusal::Interrupted(cause)))) => {
                debug!(cause, "the apiserver broke off a watch");
                Poll::Ready(None)
            }
            ready => ready,
        }
    }
}
