//! A reply's body behind the streaming filter.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::filter::{FilterError, ReplyFilter};
use http_body::Frame;
use tracing::warn;

use crate::body::ResponseBody;

/// The filter goes on through what has arrived until it has kept this much.
const BATCH_BYTES: usize = 64 << 10;

pub fn unfilterable(error: FilterError) -> Refusal {
    if error == FilterError::Truncated {
        return Refusal::Interrupted(error.to_string());
    }
    warn!(%error, "a reply cannot be filtered, so the request fails");
    Refusal::Unfilterable(error.to_string())
}

/// A body of which only the objects that the filter keeps are passed on.
pub struct FilteredBody {
    source: ResponseBody,
    filter: ReplyFilter,
    state: FilterState,
}

impl FilteredBody {
    pub fn new(source: ResponseBody, filter: ReplyFilter) -> Self {
        Self { source, filter, state: FilterState::Reading }
    }

    /// The bytes that must precede the body of a buffered list. They are known once the body has ended.
    pub fn into_prefix(self) -> Vec<u8> {
        if let FilterState::Ended { prefix } = self.state { prefix } else { Vec::new() }
    }

    fn step(
        &mut self,
        frame: Option<Result<Frame<Bytes>, Refusal>>,
        kept: &mut Vec<u8>,
    ) -> Result<FilterState, Refusal> {
        let Some(frame) = frame.transpose()? else {
            return Ok(FilterState::Ended { prefix: self.filter.finish(kept).map_err(unfilterable)? });
        };
        if let Some(data) = frame.data_ref() {
            self.filter.push(data, kept).map_err(unfilterable)?;
        }
        Ok(FilterState::Reading)
    }
}

impl http_body::Body for FilteredBody {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let mut kept = Vec::new();
        while matches!(self.state, FilterState::Reading) && kept.len() < BATCH_BYTES {
            let Poll::Ready(frame) = Pin::new(&mut self.source).poll_frame(cx) else { break };
            self.state = self.step(frame, &mut kept).unwrap_or_else(FilterState::Failed);
        }
        if !kept.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(kept.into()))));
        }
        match &self.state {
            FilterState::Reading => Poll::Pending,
            FilterState::Failed(error) => Poll::Ready(Some(Err(error.clone()))),
            FilterState::Ended { .. } => Poll::Ready(None),
        }
    }
}

enum FilterState {
    Reading,
    /// The source or the filter has failed. What was kept before the error goes out first.
    Failed(Refusal),
    Ended {
        prefix: Vec<u8>,
    },
}
