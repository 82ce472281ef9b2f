//! The filter of one reply: it picks the parser, and feeds it the chunks.

use super::callback::FilterCallback;
use super::error::{FilterError, Result};
use super::negotiate::NegotiatedFormat;
use super::parser::{FilterContext, ReplyParser};
use super::{list, watch};
use crate::encoding::Encoding;

/// How a reply carries its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyKind {
    /// One list, Table or `Status`.
    List,
    /// A stream of events.
    Watch,
    /// The server's WebSocket frames after the 101, with an event in each message.
    WebSocket,
}

/// Filters one reply. After an error, every call gives that error again.
pub struct ReplyFilter {
    parser: Result<Box<dyn ReplyParser>>,
    context: FilterContext,
    must_buffer_output: bool,
}

impl ReplyFilter {
    /// A filter for a reply with this `Content-Type`. A WebSocket has none, and needs none.
    pub fn new(
        shape: ReplyKind,
        content_type: Option<&str>,
        negotiated: &NegotiatedFormat,
        callback: FilterCallback,
    ) -> Result<Self> {
        let encoding = content_type.and_then(Encoding::of_content_type);
        let parser = match shape {
            ReplyKind::List => encoding.map(list::parser),
            ReplyKind::Watch => encoding.and_then(watch::parser),
            ReplyKind::WebSocket => Some(watch::websocket()),
        };
        let parser =
            parser.ok_or_else(|| FilterError::Unsupported(content_type.unwrap_or_default().to_owned()))?;
        let must_buffer_output = shape == ReplyKind::List && encoding != Some(Encoding::Json);
        Ok(Self {
            parser: Ok(parser),
            context: FilterContext::new(callback, negotiated.strip_objects),
            must_buffer_output,
        })
    }

    /// Whether all output must be held back until [`Self::finish`] has succeeded.
    ///
    /// A protobuf or CBOR list states its size up front. A YAML list has no closing mark, so a part
    /// of one would read as a shorter list.
    pub fn must_buffer_output(&self) -> bool {
        self.must_buffer_output
    }

    /// Reads the next chunk, and appends to `out` what the caller may see. A watch event is appended
    /// whole, as soon as its last byte is here.
    pub fn push(&mut self, mut chunk: &[u8], out: &mut Vec<u8>) -> Result<()> {
        while !chunk.is_empty() {
            self.advance(|parser, context| parser.step(&mut chunk, context, out))?;
        }
        self.context.buffer.release();
        self.advance(|_, _| Ok(()))
    }

    /// Ends the reply, and returns the bytes to send before all output: none unless [`Self::must_buffer_output`].
    ///
    /// Call it only if the body ended cleanly. YAML that stops at the end of a line can look whole,
    /// and then only the transport knows better.
    pub fn finish(&mut self, out: &mut Vec<u8>) -> Result<Vec<u8>> {
        self.advance(|parser, context| parser.finish(context, out))
    }

    fn advance<T>(
        &mut self,
        act: impl FnOnce(&mut dyn ReplyParser, &mut FilterContext) -> Result<T>,
    ) -> Result<T> {
        let parser = self.parser.as_mut().map_err(|error| error.clone())?;
        act(parser.as_mut(), &mut self.context).inspect_err(|error| self.parser = Err(error.clone()))
    }
}
