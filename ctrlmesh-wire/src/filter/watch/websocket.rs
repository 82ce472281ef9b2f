//! Filters a watch over WebSocket (RFC 6455). Each message is one event, and goes out as one frame.

use std::borrow::Cow;

use super::event::{EventDecider, MAX_EVENT_DEPTH, decide_protobuf, end_of_stream};
use crate::filter::buffer::check_size;
use crate::filter::error::{FilterError, Result};
use crate::filter::object::ObjectDecider;
use crate::filter::parser::{FilterContext, ReplyParser};
use crate::scan::cbor::{self, CborScanner, CborSyntax};
use crate::scan::json::{JsonScanner, JsonSyntax};
use crate::scan::{
    self, DocumentSyntax, HeaderBuffer, ScanError, ValueScanner, big_endian, take_counted, write_edited,
};

const FINAL: u8 = 0x80;
const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PONG: u8 = 10;

/// The parser for the server's frames.
#[derive(Default)]
pub struct WebSocketWatchParser {
    header_buffer: HeaderBuffer,
    frame: Option<WebSocketFrame>,
    /// The opcode of the message under way.
    message: Option<u8>,
    /// The payload of the control frame under way, which may come between a message's fragments.
    control: Vec<u8>,
    events: EventDecider,
}

/// The frame that is being read.
#[derive(Clone, Copy)]
struct WebSocketFrame {
    opcode: u8,
    is_final: bool,
    /// How much of the payload is still to come.
    left: u64,
}

fn header(bytes: &[u8]) -> scan::Result<(WebSocketFrame, usize)> {
    let &[first, second, ..] = bytes else { return Err(ScanError::Truncated) };
    if first & 0x70 != 0 || second & 0x80 != 0 {
        return Err(ScanError::Expected("a WebSocket frame that is neither compressed nor masked"));
    }
    let (left, size) = match second {
        126 => (big_endian(bytes, 2, 2)?, 4),
        127 => (big_endian(bytes, 2, 8)?, 10),
        short => (u64::from(short), 2),
    };
    Ok((WebSocketFrame { opcode: first & 0x0f, is_final: first & FINAL != 0, left }, size))
}

fn write_frame(opcode: u8, payload: &[u8], out: &mut Vec<u8>) {
    let (marker, width) = match payload.len() {
        short @ ..126 => (short as u8, 0),
        126..0x1_0000 => (126, 2),
        _ => (127, 8),
    };
    out.extend_from_slice(&[FINAL | opcode, marker]);
    out.extend_from_slice(&(payload.len() as u64).to_be_bytes()[8 - width..]);
    out.extend_from_slice(payload);
}

impl WebSocketWatchParser {
    fn start(&mut self, frame: WebSocketFrame) -> Result<WebSocketFrame> {
        match (frame.opcode, self.message) {
            (TEXT | BINARY, None) => self.message = Some(frame.opcode),
            (CONTINUATION, Some(_)) => {}
            (CLOSE..=PONG, _) if frame.is_final && frame.left < 126 => self.control.clear(),
            _ => return Err(FilterError::Malformed("WebSocket frames in a valid order")),
        }
        check_size(frame.left).map(|()| frame)
    }

    /// The message to send in place of `message`, if any. The 101 names no encoding, but each
    /// starts in its own way.
    fn decide<'a>(
        &mut self,
        message: &'a [u8],
        decider: &mut ObjectDecider,
    ) -> Result<Option<Cow<'a, [u8]>>> {
        if message.starts_with(b"{") {
            self.decide_in::<JsonSyntax, JsonScanner>(message.trim_ascii_end().len(), message, decider)
        } else if message.starts_with(cbor::SELF_DESCRIBED) {
            self.decide_in::<CborSyntax, CborScanner>(message.len(), message, decider)
        } else {
            decide_protobuf(message, decider)
        }
    }

    /// Decides on a message whose first `length` bytes must be exactly one event.
    fn decide_in<'a, S: DocumentSyntax, Scanner: ValueScanner>(
        &mut self,
        length: usize,
        message: &'a [u8],
        decider: &mut ObjectDecider,
    ) -> Result<Option<Cow<'a, [u8]>>> {
        if Scanner::limited(MAX_EVENT_DEPTH).feed(message)? != Some(length) {
            return Err(FilterError::Malformed("one event in each WebSocket message"));
        }
        Ok(self.events.decide::<S>(message, decider)?.map(|edits| {
            if edits.is_empty() {
                return message.into();
            }
            let mut edited = Vec::new();
            write_edited(message, edits, &mut edited);
            edited.into()
        }))
    }
}

impl ReplyParser for WebSocketWatchParser {
    fn step(
        &mut self,
        input: &mut &[u8],
        FilterContext { buffer, decider }: &mut FilterContext,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if self.frame.is_none() {
            self.frame =
                self.header_buffer.read(input, header)?.map(|frame| self.start(frame)).transpose()?;
        }
        let Some(mut frame) = self.frame else { return Ok(()) };
        let piece = take_counted(input, &mut frame.left);
        self.frame = Some(frame).filter(|frame| frame.left > 0);
        let last = frame.is_final && frame.left == 0;
        if frame.opcode >= CLOSE {
            self.control.extend_from_slice(piece);
            if last {
                write_frame(frame.opcode, &self.control, out);
            }
        } else if let Some(message) = buffer.gather((piece, last), |_| false)?
            && let Some(opcode) = self.message.take()
            && let Some(message) = self.decide(message, decider)?
        {
            write_frame(opcode, &message, out);
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut FilterContext, _: &mut Vec<u8>) -> Result<Vec<u8>> {
        end_of_stream(self.frame.is_none() && self.message.is_none() && self.header_buffer.is_empty())
    }
}
