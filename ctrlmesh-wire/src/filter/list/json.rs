//! Filters a JSON list. Kept items are written as they arrive, and the closing brace only once the whole list was read.

use super::{Entries, Key, Outline};
use crate::filter::carry::hold;
use crate::filter::object::Sieve;
use crate::filter::{FilterError, Form, MAX_DEPTH, Result};
use crate::scan::json::{Json, Scanner, skip_space};
use crate::scan::{Scan, Syntax, take};

/// The parser for a JSON list or Table.
pub struct List {
    state: State,
    scanner: Scanner,
    outline: Outline,
    /// What was read and not yet written, apart from items. In the array, it is what goes before
    /// the next kept item: a comma unless that is the first, and white space.
    held: Vec<u8>,
    any_kept: bool,
}

/// What the parser expects next. `start` is a position in `pending`.
#[derive(Clone, Copy)]
enum State {
    /// At the start: reads `{` and goes to `Key`.
    Open,
    /// After `{` or a comma: a quote leads to `RestOfKey`, and the `}` of an empty map to `End`.
    Key { first: bool },
    /// Inside a key: goes to `Colon` at its end.
    RestOfKey { start: usize },
    /// After a key: reads `:` and goes to `Value`.
    Colon(Key),
    /// After a colon: the `[` of `items` or `rows` leads to `Entry`, and anything else to `RestOfValue`.
    Value(Key),
    /// Inside a value that is not the array of entries: goes to `AfterValue` at its end.
    RestOfValue { key: Key, start: usize },
    /// After a value: a comma leads to `Key`, and `}` to `End`.
    AfterValue,
    /// After `[` or a comma in the array: `{` leads to `RestOfEntry`, and the `]` of an empty array to `AfterValue`.
    Entry { entries: Entries, first: bool },
    /// Inside an entry: writes or drops it at its end, and goes to `AfterEntry`.
    RestOfEntry(Entries),
    /// After an entry: a comma leads to `Entry`, and `]` to `AfterValue`.
    AfterEntry(Entries),
    /// After the closing brace: only white space may follow.
    Nothing,
}

impl List {
    pub fn new() -> Self {
        let scanner = Scanner::limited(MAX_DEPTH);
        Self { state: State::Open, scanner, outline: Outline::default(), held: Vec::new(), any_kept: false }
    }

    /// Reads white space and one punctuation mark, or sees a key, a value or an entry begin.
    fn between_values(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<State> {
        hold(&mut self.held, take(input, skip_space(input, 0)))?;
        let Some(&byte) = input.first() else { return Ok(self.state) };
        let start = self.held.len();
        let next = match (self.state, byte) {
            (State::Open, b'{') => State::Key { first: true },
            (State::Key { .. }, b'"') => return Ok(State::RestOfKey { start }),
            (State::Colon(key), b':') => State::Value(key),
            (State::Value(Key::Entries(entries)), b'[') => {
                (self.outline.has_entries, self.any_kept) = (true, false);
                State::Entry { entries, first: true }
            }
            (State::Value(key), _) => return Ok(State::RestOfValue { key, start }),
            (State::AfterValue, b',') => State::Key { first: false },
            (State::AfterValue | State::Key { first: true }, b'}') => {
                self.outline.check()?;
                State::Nothing
            }
            (State::Entry { entries, .. }, b'{') => return Ok(State::RestOfEntry(entries)),
            (State::AfterEntry(entries), b',') => {
                take(input, 1);
                return Ok(State::Entry { entries, first: false });
            }
            (State::AfterEntry(_) | State::Entry { first: true, .. }, b']') => {
                self.held.drain(..if self.any_kept { 1 } else { start });
                State::AfterValue
            }
            _ => return Err(FilterError::Malformed("a JSON list")),
        };
        self.held.extend_from_slice(take(input, 1));
        if let State::Entry { .. } | State::Nothing = next {
            out.append(&mut self.held);
        }
        Ok(next)
    }

    /// Buffers the next piece of a key or a value, and says whether that is whole.
    fn hold_value(&mut self, input: &mut &[u8]) -> Result<bool> {
        let (piece, last) = self.scanner.take(input)?;
        hold(&mut self.held, piece).map(|()| last)
    }
}

impl Form for List {
    fn step(&mut self, input: &mut &[u8], sieve: &mut Sieve, out: &mut Vec<u8>) -> Result<()> {
        match self.state {
            State::RestOfKey { start } => {
                if self.hold_value(input)? {
                    self.state = State::Colon(Key::of(Json::string(&self.held, start)?.as_bytes()));
                }
            }
            State::RestOfValue { key, start } => {
                if self.hold_value(input)? {
                    self.outline.note::<Json>(key, &mut self.held, start)?;
                    self.state = State::AfterValue;
                }
            }
            State::RestOfEntry(entries) => {
                let piece @ (_, last) = self.scanner.take(input)?;
                self.any_kept |= entries.sift::<Json>(piece, &self.held, sieve, out)?;
                if last {
                    self.held.clear();
                    self.held.extend(self.any_kept.then_some(b','));
                    self.state = State::AfterEntry(entries);
                }
            }
            _ => self.state = self.between_values(input, out)?,
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Sieve, out: &mut Vec<u8>) -> Result<Vec<u8>> {
        let State::Nothing = self.state else { return Err(FilterError::Truncated) };
        out.append(&mut self.held);
        Ok(Vec::new())
    }
}
