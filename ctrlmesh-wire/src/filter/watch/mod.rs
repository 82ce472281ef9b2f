//! Filters watches, with one parser for each way in which a stream is divided into events.

mod event;
mod websocket;

use std::marker::PhantomData;

use self::event::{EventDecider, MAX_EVENT_DEPTH, end_of_stream};
use super::buffer::check_size;
use super::error::{FilterError, Result};
use super::parser::{FilterContext, ReplyParser};
use crate::encoding::Encoding;
use crate::scan::cbor::{CborScanner, CborSyntax};
use crate::scan::json::{self, JsonScanner, JsonSyntax};
use crate::scan::{DocumentSyntax, HeaderBuffer, ValueScanner, big_endian, take, take_counted, write_edited};

/// The parser for a watch in `encoding`. The apiserver serves no watch in YAML.
pub fn parser(encoding: Encoding) -> Option<Box<dyn ReplyParser>> {
    match encoding {
        Encoding::Json => Some(Box::new(ConcatenatedWatchParser::<JsonSyntax, JsonScanner>::new(true))),
        Encoding::Cbor => Some(Box::new(ConcatenatedWatchParser::<CborSyntax, CborScanner>::new(false))),
        Encoding::Protobuf => Some(Box::new(ProtobufWatchParser::default())),
        Encoding::Yaml => None,
    }
}

/// The parser for a watch over WebSocket, in any encoding.
pub fn websocket() -> Box<dyn ReplyParser> {
    Box::new(websocket::WebSocketWatchParser::default())
}

/// The parser for JSON or CBOR events, which follow one another with no length.
struct ConcatenatedWatchParser<S, Scanner> {
    scanner: Scanner,
    events: EventDecider,
    /// Each event has a line of its own.
    lines: bool,
    syntax: PhantomData<S>,
}

impl<S, Scanner: ValueScanner> ConcatenatedWatchParser<S, Scanner> {
    fn new(lines: bool) -> Self {
        Self {
            scanner: Scanner::limited(MAX_EVENT_DEPTH),
            events: EventDecider::default(),
            lines,
            syntax: PhantomData,
        }
    }
}

impl<S: DocumentSyntax + Send, Scanner: ValueScanner + Send> ReplyParser
    for ConcatenatedWatchParser<S, Scanner>
{
    fn step(
        &mut self,
        input: &mut &[u8],
        FilterContext { buffer, decider }: &mut FilterContext,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if self.lines && buffer.is_idle() {
            take(input, json::skip_space(input, 0));
        }
        let piece = self.scanner.take(input)?;
        let Some(event) = buffer.gather(piece, |start| decider.drops_early(event::peek::<S>(start)))? else {
            return Ok(());
        };
        if let Some(edits) = self.events.decide::<S>(event, decider)? {
            write_edited(event, edits, out);
            // The newline is written now, not when the server's arrives, so a client that reads lines never sees half
            // an event.
            out.extend(self.lines.then_some(b'\n'));
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut FilterContext, _: &mut Vec<u8>) -> Result<Vec<u8>> {
        end_of_stream(context.buffer.is_idle())
    }
}

/// The parser for protobuf events, each of which follows four bytes of length.
#[derive(Default)]
struct ProtobufWatchParser {
    header_buffer: HeaderBuffer,
    /// How much of the event under way is still to come.
    left: u64,
}

impl ReplyParser for ProtobufWatchParser {
    fn step(
        &mut self,
        input: &mut &[u8],
        FilterContext { buffer, decider }: &mut FilterContext,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if self.left == 0 {
            let length = self.header_buffer.read(input, |bytes| Ok((big_endian(bytes, 0, 4)?, 4)))?;
            let Some(length) = length else { return Ok(()) };
            check_size(length)?;
            self.left = length;
        }
        let piece = (take_counted(input, &mut self.left), self.left == 0);
        let Some(event) = buffer.gather(piece, |start| decider.drops_early(event::peek_protobuf(start)))?
        else {
            return Ok(());
        };
        if let Some(event) = event::decide_protobuf(event, decider)? {
            let length = u32::try_from(event.len()).map_err(|_| FilterError::TooLarge)?;
            out.extend_from_slice(&length.to_be_bytes());
            out.extend_from_slice(&event);
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut FilterContext, _: &mut Vec<u8>) -> Result<Vec<u8>> {
        end_of_stream(self.left == 0 && self.header_buffer.is_empty())
    }
}
