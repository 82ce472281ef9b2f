//! Sends a list or watch, and passes its reply through the streaming filter.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::filter::{Filter, FilterError, Judge, Shape, negotiate};
use ctrlmesh_wire::request::{RequestInfo, Verb};
use http::{HeaderValue, StatusCode, header};
use http_body::Frame;
use tracing::warn;

use super::call::{Call, header_text};
use super::gather::Gathered;
use super::{Outcome, forward, spool, watch};
use crate::body::Body;
use crate::pod::Pod;

/// The filter goes on through what has arrived until it has kept this much.
const BATCH_BYTES: usize = 64 << 10;

pub fn unfilterable(error: FilterError) -> Refusal {
    if error == FilterError::Truncated {
        return Refusal::Interrupted(error.to_string());
    }
    warn!(%error, "a reply cannot be filtered, so the request fails");
    Refusal::Unfilterable(error.to_string())
}

/// Of the objects in the reply, the caller gets those that are kept by the judge, which is made once
/// the apiserver has accepted the request.
pub async fn send(
    pod: &Pod,
    call: &mut Call,
    request: &RequestInfo,
    judge: impl FnOnce() -> Judge,
) -> Outcome {
    let accept = call.header(header::ACCEPT).map(str::to_owned);
    let negotiated = call.edit_query(|query| negotiate(accept.as_deref(), query))?;
    let narrowed = HeaderValue::try_from(&negotiated.accept);
    let headers = call.head.headers_mut();
    headers
        .insert(header::ACCEPT, narrowed.map_err(|_| Refusal::BadRequest("Accept is malformed".to_owned()))?);
    headers.remove(header::ACCEPT_ENCODING);
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);

    let mut reply = forward::exchange(pod, call).await?;
    let shape = match (reply.status(), request.verb) {
        (StatusCode::SWITCHING_PROTOCOLS, _) => Shape::WebSocket,
        (status, _) if !status.is_success() => return Ok(reply),
        (_, Verb::Watch) => Shape::Watch,
        _ => Shape::List,
    };
    reply.headers_mut().remove(header::CONTENT_LENGTH);
    if call.is_head() {
        return Ok(reply);
    }
    if header_text(reply.headers(), header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        return Err(Refusal::Unfilterable("it is compressed, which was not asked for".to_owned()));
    }
    let content_type = header_text(reply.headers(), header::CONTENT_TYPE);
    let filter = Filter::new(shape, content_type, &negotiated, judge()).map_err(unfilterable)?;
    match shape {
        Shape::Watch | Shape::WebSocket => watch::relay(pod, call, request, reply, Some(filter)),
        Shape::List if filter.holds() => Box::pin(spool::hold(pod, reply, filter)).await,
        Shape::List => {
            Ok(reply.map(|source| Body::new(Gathered::new(Body::new(Filtered::new(source, filter))))))
        }
    }
}

/// What the filter keeps of a body.
pub struct Filtered {
    source: Body,
    filter: Filter,
    stage: Stage,
}

enum Stage {
    Reading,
    /// What was kept before the error goes out first.
    Failed(Refusal),
    Ended {
        prefix: Vec<u8>,
    },
}

impl Filtered {
    pub fn new(source: Body, filter: Filter) -> Self {
        Self { source, filter, stage: Stage::Reading }
    }

    /// Once the body has ended: what must precede it, if the filter holds.
    pub fn into_prefix(self) -> Vec<u8> {
        if let Stage::Ended { prefix } = self.stage { prefix } else { Vec::new() }
    }

    fn step(
        &mut self,
        frame: Option<Result<Frame<Bytes>, Refusal>>,
        kept: &mut Vec<u8>,
    ) -> Result<Stage, Refusal> {
        let Some(frame) = frame.transpose()? else {
            return Ok(Stage::Ended { prefix: self.filter.finish(kept).map_err(unfilterable)? });
        };
        if let Some(data) = frame.data_ref() {
            self.filter.push(data, kept).map_err(unfilterable)?;
        }
        Ok(Stage::Reading)
    }
}

impl http_body::Body for Filtered {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let mut kept = Vec::new();
        while matches!(self.stage, Stage::Reading) && kept.len() < BATCH_BYTES {
            let Poll::Ready(frame) = Pin::new(&mut self.source).poll_frame(cx) else { break };
            self.stage = self.step(frame, &mut kept).unwrap_or_else(Stage::Failed);
        }
        if !kept.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(kept.into()))));
        }
        match &self.stage {
            Stage::Reading => Poll::Pending,
            Stage::Failed(error) => Poll::Ready(Some(Err(error.clone()))),
            Stage::Ended { .. } => Poll::Ready(None),
        }
    }
}
