//! One request and its reply on an HTTP/2 stream.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio_util::task::AbortOnDropHandle;

use super::StreamPermit;
use crate::body::{self, RequestBody, ResponseBody};
use crate::upload::StreamingBody;
use crate::upstream::failure::SendFailure;

impl StreamPermit {
    pub(in crate::upstream) async fn send(
        mut self,
        head: Request<()>,
        payload: RequestBody,
    ) -> Result<Response<ResponseBody>, SendFailure> {
        let is_empty = matches!(&payload, RequestBody::Whole(content) if content.is_empty());
        let (reply, mut stream) =
            self.sender.send_request(head, is_empty).map_err(|_| SendFailure::Unprocessed)?;
        let upload = match payload {
            RequestBody::Whole(_) if is_empty => None,
            RequestBody::Whole(content) => {
                // If the stream has failed already, the reply says how.
                let _ = stream.send_data(content, true);
                None
            }
            RequestBody::Streaming(incoming) => {
                Some(AbortOnDropHandle::new(tokio::spawn(upload(incoming, stream))))
            }
        };
        let reply = reply.await.map_err(|error| {
            // h2 reports the peer's GOAWAY only on streams past the last one that the peer took up.
            if error.is_remote() && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM)) {
                SendFailure::Unprocessed
            } else {
                SendFailure::Interrupted(error.to_string())
            }
        })?;
        Ok(reply
            .map(|stream| body::relayed(Http2ResponseBody { stream, _upload: upload, _claim: self.claim })))
    }
}

/// Passes on a request's body no faster than the apiserver reads it.
async fn upload(mut incoming: StreamingBody, mut stream: SendStream<Bytes>) {
    if copy(&mut incoming, &mut stream).await.is_none() {
        // Half a body must not pass for a whole one.
        stream.send_reset(Reason::CANCEL);
    }
}

async fn copy(incoming: &mut StreamingBody, stream: &mut SendStream<Bytes>) -> Option<()> {
    while let Some(frame) = incoming.frame().await {
        let mut data = match frame.ok()?.into_data() {
            Ok(data) => data,
            Err(frame) => return stream.send_trailers(frame.into_trailers().ok()?).ok(),
        };
        while !data.is_empty() {
            stream.reserve_capacity(data.len());
            while stream.capacity() == 0 {
                poll_fn(|cx| stream.poll_capacity(cx)).await?.ok()?;
            }
            stream.send_data(data.split_to(stream.capacity().min(data.len())), false).ok()?;
        }
    }
    stream.send_data(Bytes::new(), true).ok()
}

/// A reply's body. The apiserver may send more only as this is read, and dropping it cancels the stream.
struct Http2ResponseBody {
    stream: RecvStream,
    _upload: Option<AbortOnDropHandle<()>>,
    _claim: Arc<()>,
}

impl http_body::Body for Http2ResponseBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        Poll::Ready(match ready!(self.stream.poll_data(cx)).transpose()? {
            Some(data) => {
                self.stream.flow_control().release_capacity(data.len())?;
                Some(Ok(Frame::data(data)))
            }
            None => ready!(self.stream.poll_trailers(cx))?.map(|trailers| Ok(Frame::trailers(trailers))),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }
}
