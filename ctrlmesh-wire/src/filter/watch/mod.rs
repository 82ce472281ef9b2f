//! Filters watches, with one parser for each way in which a stream is divided into events.

mod event;
mod websocket;

use std::marker::PhantomData;

use self::event::Events;
use super::carry::check_size;
use super::object::Sieve;
use super::{FilterError, Form, MAX_DEPTH, Result};
use crate::encoding::Encoding;
use crate::scan::cbor::{self, Cbor};
use crate::scan::json::{self, Json};
use crate::scan::{Lookahead, Scan, Syntax, big_endian, take, take_due, write_edited};

/// An event is one more level around its object.
const MAX_EVENT_DEPTH: usize = MAX_DEPTH + 1;

/// The parser for a watch in `encoding`. The apiserver serves no watch in YAML.
pub fn form(encoding: Encoding) -> Option<Box<dyn Form>> {
    match encoding {
        Encoding::Json => Some(Box::new(Sequence::<Json, json::Scanner>::new(true))),
        Encoding::Cbor => Some(Box::new(Sequence::<Cbor, cbor::Scanner>::new(false))),
        Encoding::Protobuf => Some(Box::new(LengthPrefixed::default())),
        Encoding::Yaml => None,
    }
}

/// The parser for a watch over WebSocket, in any encoding.
pub fn websocket() -> Box<dyn Form> {
    Box::new(websocket::Frames::default())
}

/// A stream may end between events, and nowhere else.
fn end_of_stream(between_events: bool) -> Result<Vec<u8>> {
    if between_events { Ok(Vec::new()) } else { Err(FilterError::Truncated) }
}

/// The parser for JSON or CBOR events, which follow one another with no length.
struct Sequence<S, Scanner> {
    scanner: Scanner,
    events: Events,
    /// Each event has a line of its own.
    lines: bool,
    syntax: PhantomData<S>,
}

impl<S, Scanner: Scan> Sequence<S, Scanner> {
    fn new(lines: bool) -> Self {
        Self {
            scanner: Scanner::limited(MAX_EVENT_DEPTH),
            events: Events::default(),
            lines,
            syntax: PhantomData,
        }
    }
}

impl<S: Syntax + Send, Scanner: Scan + Send> Form for Sequence<S, Scanner> {
    fn step(
        &mut self,
        input: &mut &[u8],
        Sieve { carry, court }: &mut Sieve,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if self.lines && carry.is_idle() {
            take(input, json::skip_space(input, 0));
        }
        let piece = self.scanner.take(input)?;
        let Some(event) = carry.gather(piece, |start| court.drops_early(event::peek::<S>(start)))? else {
            return Ok(());
        };
        if let Some(edits) = self.events.decide::<S>(event, court)? {
            write_edited(event, edits, out);
            // The newline is written now, not when the server's arrives, so a client that reads lines never sees half
            // an event.
            out.extend(self.lines.then_some(b'\n'));
        }
        Ok(())
    }

    fn finish(&mut self, sieve: &mut Sieve, _: &mut Vec<u8>) -> Result<Vec<u8>> {
        end_of_stream(sieve.carry.is_idle())
    }
}

/// The parser for protobuf events, each of which follows four bytes of length.
#[derive(Default)]
struct LengthPrefixed {
    lookahead: Lookahead,
    /// How much of the event under way is still to come.
    left: u64,
}

impl Form for LengthPrefixed {
    fn step(
        &mut self,
        input: &mut &[u8],
        Sieve { carry, court }: &mut Sieve,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if self.left == 0 {
            let length = self.lookahead.read(input, |bytes| Ok((big_endian(bytes, 0, 4)?, 4)))?;
            let Some(length) = length else { return Ok(()) };
            check_size(length)?;
            self.left = length;
        }
        let piece = (take_due(input, &mut self.left), self.left == 0);
        let Some(event) = carry.gather(piece, |start| court.drops_early(event::peek_protobuf(start)))? else {
            return Ok(());
        };
        if let Some(event) = event::decide_protobuf(event, court)? {
            let length = u32::try_from(event.len()).map_err(|_| FilterError::TooLarge)?;
            out.extend_from_slice(&length.to_be_bytes());
            out.extend_from_slice(&event);
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Sieve, _: &mut Vec<u8>) -> Result<Vec<u8>> {
        end_of_stream(self.left == 0 && self.lookahead.is_empty())
    }
}
