//! Filters a CBOR list. Its array starts with a count that is known only at the end, so all the bytes up to there are
//! returned last, as the prefix.

use super::{Entries, Key, Outline};
use crate::filter::carry::hold;
use crate::filter::object::Sieve;
use crate::filter::{FilterError, Form, MAX_DEPTH, Result};
use crate::scan::cbor::{ARRAY, BREAK, Cbor, Head, MAP, NULL, Scanner, TAG, encode_head, has_next, head};
use crate::scan::{Lookahead, Scan, Syntax, take};

/// The parser for a CBOR list or Table.
pub struct List {
    state: State,
    scanner: Scanner,
    lookahead: Lookahead,
    outline: Outline,
    /// What was read since the start, or since the array ended.
    held: Vec<u8>,
    /// What came before the array.
    prefix: Option<Vec<u8>>,
    /// How many members of the list's map are still to come, if it said.
    members: Option<u64>,
    /// How many entries have been written.
    kept: u64,
}

/// What the parser expects next. `start` is a position in `pending`, and `left` counts the remaining entries if the
/// array gave a length.
#[derive(Clone, Copy)]
enum State {
    /// At the start: reads any tags and the head of the list's map, then goes to `Key`.
    Open,
    /// Between members: goes to `RestOfKey`, or to `End` at the map's break.
    Key,
    /// Inside a key: goes to `Array` for `items` or `rows`, and to `Value` for any other.
    RestOfKey { start: usize },
    /// Inside a value that is not the array of entries: goes to `Key` at its end.
    Value { key: Key, start: usize },
    /// After the key `items` or `rows`: reads the array's head and goes to `Entry`, or to `Value` for a null.
    Array(Entries),
    /// Between entries: goes to `RestOfEntry`, or to `Key` at the array's end.
    Entry { entries: Entries, left: Option<u64> },
    /// Inside an entry: writes or drops it at its end, and goes to `Entry`.
    RestOfEntry { entries: Entries, left: Option<u64> },
    /// After the map's break: any further byte is an error.
    Nothing,
}

const NOT_A_LIST: FilterError = FilterError::Malformed("a CBOR list");

impl List {
    pub fn new() -> Self {
        Self {
            state: State::Open,
            scanner: Scanner::limited(MAX_DEPTH),
            lookahead: Lookahead::default(),
            outline: Outline::default(),
            held: Vec::new(),
            prefix: None,
            members: None,
            kept: 0,
        }
    }

    /// Reads the head of the list's map, of a tag before that, or of its array.
    fn open(&mut self, input: &mut &[u8]) -> Result<State> {
        let no_array = self.lookahead.is_empty() && input.first() == Some(&NULL);
        if let (State::Array(entries), true) = (self.state, no_array) {
            return Ok(State::Value { key: Key::Entries(entries), start: self.held.len() });
        }
        let Some(Head { major, argument }) = self.lookahead.read(input, head)? else { return Ok(self.state) };
        match (self.state, major) {
            (State::Open, TAG | MAP) => {
                let head = argument.map_or(vec![major << 5 | 31], |argument| encode_head(major, argument));
                hold(&mut self.held, &head)?;
                self.members = argument;
                Ok(if major == MAP { State::Key } else { State::Open })
            }
            (State::Array(entries), ARRAY) if self.prefix.is_none() => {
                self.prefix = Some(std::mem::take(&mut self.held));
                self.outline.has_entries = true;
                Ok(State::Entry { entries, left: argument })
            }
            _ => Err(NOT_A_LIST),
        }
    }

    /// Buffers the next piece of a key or a value, and moves on once that is whole.
    fn member(&mut self, input: &mut &[u8], key: Option<Key>, start: usize) -> Result<State> {
        let (piece, last) = self.scanner.take(input)?;
        hold(&mut self.held, piece)?;
        Ok(match key {
            _ if !last => self.state,
            Some(key) => self.outline.note::<Cbor>(key, &mut self.held, start).map(|()| State::Key)?,
            None => match Key::of(Cbor::string(&self.held, start)?.as_bytes()) {
                Key::Entries(entries) => State::Array(entries),
                key => State::Value { key, start: self.held.len() },
            },
        })
    }
}

impl Form for List {
    fn step(&mut self, input: &mut &[u8], sieve: &mut Sieve, out: &mut Vec<u8>) -> Result<()> {
        self.state = match self.state {
            State::Open | State::Array(_) => self.open(input)?,
            State::Key if has_next(&mut self.members, input.first()) => {
                State::RestOfKey { start: self.held.len() }
            }
            State::Key if self.members.is_none() => {
                take(input, 1);
                self.held.push(BREAK);
                State::Nothing
            }
            State::RestOfKey { start } => self.member(input, None, start)?,
            State::Value { key, start } => self.member(input, Some(key), start)?,
            State::Entry { entries, mut left } => {
                if has_next(&mut left, input.first()) {
                    State::RestOfEntry { entries, left }
                } else {
                    take(input, usize::from(left.is_none()));
                    State::Key
                }
            }
            State::RestOfEntry { entries, left } => {
                let piece @ (_, last) = self.scanner.take(input)?;
                self.kept += u64::from(entries.sift::<Cbor>(piece, &[], sieve, out)?);
                if last { State::Entry { entries, left } } else { self.state }
            }
            State::Key | State::Nothing => return Err(NOT_A_LIST),
        };
        Ok(())
    }

    fn finish(&mut self, _: &mut Sieve, out: &mut Vec<u8>) -> Result<Vec<u8>> {
        match (self.state, self.members) {
            (State::Nothing, _) | (State::Key | State::Entry { left: Some(0), .. }, Some(0)) => {}
            _ => return Err(FilterError::Truncated),
        }
        self.outline.check()?;
        out.append(&mut self.held);
        Ok(self
            .prefix
            .take()
            .map(|prefix| [prefix, encode_head(ARRAY, self.kept)].concat())
            .unwrap_or_default())
    }
}
