//! What a call ends in.

use bytes::Bytes;
use ctrlmesh_policy::refusal::{Refusal, status_message};
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::filter::{FilterError, MAX_OBJECT_BYTES};
use http::{Response, StatusCode};
use http_body_util::BodyExt;

use crate::body::ResponseBody;

/// The reply to a call that was sent, or why there is none.
pub type CallResult = Result<Response<ResponseBody>, Refusal>;

/// What the caller is answered when its call is not sent.
pub enum ReplyWithoutSending {
    /// The agent refuses the call.
    Refused(Refusal),
    /// The apiserver has answered a dry run or a look-up that stood for the call, and the caller gets that answer.
    Answered(Box<Response<Bytes>>),
}

impl ReplyWithoutSending {
    /// The apiserver's error becomes [`Refusal::Relayed`].
    pub fn into_refusal(self) -> Refusal {
        match self {
            Self::Refused(refusal) => refusal,
            Self::Answered(reply) => relayed(&reply),
        }
    }
}

impl From<Refusal> for ReplyWithoutSending {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Reads all of a reply that holds one object.
pub async fn read_whole(reply: Response<ResponseBody>) -> Result<Response<Bytes>, Refusal> {
    let (head, mut body) = reply.into_parts();
    let mut content = Vec::new();
    while let Some(frame) = body.frame().await {
        content.extend_from_slice(&frame?.into_data().unwrap_or_default());
        if content.len() > MAX_OBJECT_BYTES {
            return Err(Refusal::Unfilterable(FilterError::TooLarge.to_string()));
        }
    }
    Ok(Response::from_parts(head, content.into()))
}

/// `reply` to a question of the agent's, unless the apiserver was too busy to answer it. That says nothing about the
/// caller's request, so the caller gets the 429 and tries again.
pub fn unless_busy(reply: Response<Bytes>) -> Result<Response<Bytes>, Refusal> {
    if reply.status() == StatusCode::TOO_MANY_REQUESTS { Err(relayed(&reply)) } else { Ok(reply) }
}

/// The apiserver's error in `reply`, as a refusal that passes its code and message on.
pub fn relayed(reply: &Response<Bytes>) -> Refusal {
    let said = status_message(Encoding::Json, reply.body()).unwrap_or_default();
    Refusal::Relayed { code: reply.status().as_u16(), said }
}
