//! Message bodies, as they pass between the stages.

use std::error::Error;

use bytes::Bytes;
use ctrlmesh_policy::refusal::Refusal;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

use crate::upload::StreamingBody;

/// A reply's body. An error resets the caller's stream, so a cut-off reply never looks whole.
pub type ResponseBody = UnsyncBoxBody<Bytes, Refusal>;

/// A body from a peer or a file, whose every error means that it broke off.
pub fn relayed(
    body: impl http_body::Body<Data = Bytes, Error: Error + 'static> + Send + 'static,
) -> ResponseBody {
    ResponseBody::new(body.map_err(|error| Refusal::Interrupted(describe(&error))))
}

pub fn full(content: impl Into<Bytes>) -> ResponseBody {
    relayed(Full::new(content.into()))
}

/// A request's body.
pub enum RequestBody {
    /// The whole body is in memory, so it can be read, edited and sent again.
    Whole(Bytes),
    /// The body is still coming from the caller.
    Streaming(StreamingBody),
}

impl RequestBody {
    /// The body to send. A whole one is kept for a retry, while a streaming one can be taken only once.
    pub fn lend(&mut self) -> Self {
        match self {
            Self::Whole(content) => Self::Whole(content.clone()),
            Self::Streaming(_) => std::mem::replace(self, Self::Whole(Bytes::new())),
        }
    }
}

/// An error with its causes, which is where hyper and rustls say what happened.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
