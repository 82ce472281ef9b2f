//! Replies, whole or as they arrive.

use std::fmt;

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use crate::wait::within;

/// A whole reply. Its `Debug` form suits an assertion's message.
#[derive(Clone)]
pub struct Reply {
    /// The status; it compares with a number.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
    /// The body, as it was sent.
    pub body: Bytes,
    request: String,
}

impl Reply {
    /// Returns the reply if its status is 2xx, and fails otherwise.
    pub fn success(self) -> Result<Self> {
        ensure!(self.status.is_success(), "{self:?}");
        Ok(self)
    }

    /// The first header of that name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body as JSON, whatever the status.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_slice(&self.body).with_context(|| format!("not JSON: {self:?}"))
    }

    /// The `metadata.name` of each item in a JSON list.
    pub fn names(&self) -> Result<Vec<String>> {
        let list = self.json()?;
        let name = |item: &Value| Some(item["metadata"]["name"].as_str()?.to_owned());
        let names = list["items"].as_array().and_then(|items| items.iter().map(name).collect());
        names.with_context(|| format!("not a list: {self:?}"))
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} answered {}: {:.2000}", self.request, self.status, self.text())
    }
}

/// A reply whose body is still arriving. Dropping it hangs up.
///
/// Its readers return `None` at a clean end, and fail if the reply is cut off or silent for
/// [`WAIT_TIMEOUT`](crate::WAIT_TIMEOUT). They can be cancelled without losing anything.
#[derive(Debug)]
pub struct StreamingReply {
    /// The status; it compares with a number.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
    request: String,
    body: Incoming,
    unread: BytesMut,
}

impl StreamingReply {
    pub(super) fn new(request: String, response: http::Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        Self { status: head.status, headers: head.headers, request, body, unread: BytesMut::new() }
    }

    /// The next bytes.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        let any = !self.unread.is_empty() || self.fill().await?;
        Ok(any.then(|| self.unread.split().freeze()))
    }

    /// The next event of a JSON watch.
    pub async fn event(&mut self) -> Result<Option<Value>> {
        let line = self.record(|unread| Some(unread.iter().position(|&byte| byte == b'\n')? + 1)).await?;
        line.map(|line| serde_json::from_slice(&line).with_context(|| format!("not JSON: {line:?}")))
            .transpose()
    }

    /// The next event of a protobuf watch, without its length prefix.
    pub async fn frame(&mut self) -> Result<Option<Bytes>> {
        let frame =
            self.record(|unread| Some(4 + u32::from_be_bytes(*unread.first_chunk()?) as usize)).await?;
        Ok(frame.map(|frame| frame.slice(4..)))
    }

    /// Reads what is left.
    pub async fn finish(mut self) -> Result<Reply> {
        while self.fill().await? {}
        Ok(Reply {
            status: self.status,
            headers: self.headers,
            body: self.unread.freeze(),
            request: self.request,
        })
    }

    async fn record(&mut self, length: impl Fn(&[u8]) -> Option<usize>) -> Result<Option<Bytes>> {
        loop {
            if let Some(length) = length(&self.unread).filter(|&length| length <= self.unread.len()) {
                return Ok(Some(self.unread.split_to(length).freeze()));
            }
            if !self.fill().await? {
                ensure!(self.unread.is_empty(), "{} ended inside an event: {:?}", self.request, self.unread);
                return Ok(None);
            }
        }
    }

    /// Reads more of the body. Returns false at its end.
    async fn fill(&mut self) -> Result<bool> {
        while let Some(frame) = within(&format!("more of {}", self.request), self.body.frame()).await? {
            let frame = frame.with_context(|| format!("the reply to {} was cut off", self.request))?;
            if let Some(data) = frame.data_ref().filter(|data| !data.is_empty()) {
                self.unread.extend_from_slice(data);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
