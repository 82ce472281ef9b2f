//! Filters a JSON list. Kept items are written as they arrive, and the closing brace only once the whole list was read.

use super::keys::{EntryKind, ListKey, SeenListKeys};
use crate::filter::buffer::append_within_limit;
use crate::filter::error::{FilterError, MAX_DEPTH, Result};
use crate::filter::parser::{FilterContext, ReplyParser};
use crate::scan::json::{JsonScanner, JsonSyntax, skip_space};
use crate::scan::{DocumentSyntax, ValueScanner, take};

/// The parser for a JSON list or Table.
pub struct JsonListParser {
    state: JsonListState,
    scanner: JsonScanner,
    seen_keys: SeenListKeys,
    /// What was read and not yet written, apart from items. In the array, it is what goes before
    /// the next kept item: a comma unless that is the first, and white space.
    pending: Vec<u8>,
    any_kept: bool,
}

/// What the parser expects next. `start` is a position in `pending`.
#[derive(Clone, Copy)]
enum JsonListState {
    /// At the start: reads `{` and goes to `Key`.
    Open,
    /// After `{` or a comma: a quote leads to `RestOfKey`, and the `}` of an empty map to `End`.
    Key { first: bool },
    /// Inside a key: goes to `Colon` at its end.
    RestOfKey { start: usize },
    /// After a key: reads `:` and goes to `Value`.
    Colon(ListKey),
    /// After a colon: the `[` of `items` or `rows` leads to `Entry`, and anything else to `RestOfValue`.
    Value(ListKey),
    /// Inside a value that is not the array of entries: goes to `AfterValue` at its end.
    RestOfValue { key: ListKey, start: usize },
    /// After a value: a comma leads to `Key`, and `}` to `End`.
    AfterValue,
    /// After `[` or a comma in the array: `{` leads to `RestOfEntry`, and the `]` of an empty array to `AfterValue`.
    Entry { entries: EntryKind, first: bool },
    /// Inside an entry: writes or drops it at its end, and goes to `AfterEntry`.
    RestOfEntry(EntryKind),
    /// After an entry: a comma leads to `Entry`, and `]` to `AfterValue`.
    AfterEntry(EntryKind),
    /// After the closing brace: only white space may follow.
    End,
}

impl JsonListParser {
    pub fn new() -> Self {
        let scanner = JsonScanner::limited(MAX_DEPTH);
        Self {
            state: JsonListState::Open,
            scanner,
            seen_keys: SeenListKeys::default(),
            pending: Vec::new(),
            any_kept: false,
        }
    }

    /// Reads white space and one punctuation mark, or sees a key, a value or an entry begin.
    fn between_values(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<JsonListState> {
        append_within_limit(&mut self.pending, take(input, skip_space(input, 0)))?;
        let Some(&byte) = input.first() else { return Ok(self.state) };
        let start = self.pending.len();
        let next = match (self.state, byte) {
            (JsonListState::Open, b'{') => JsonListState::Key { first: true },
            (JsonListState::Key { .. }, b'"') => return Ok(JsonListState::RestOfKey { start }),
            (JsonListState::Colon(key), b':') => JsonListState::Value(key),
            (JsonListState::Value(ListKey::Entries(entries)), b'[') => {
                (self.seen_keys.has_entries, self.any_kept) = (true, false);
                JsonListState::Entry { entries, first: true }
            }
            (JsonListState::Value(key), _) => return Ok(JsonListState::RestOfValue { key, start }),
            (JsonListState::AfterValue, b',') => JsonListState::Key { first: false },
            (JsonListState::AfterValue | JsonListState::Key { first: true }, b'}') => {
                self.seen_keys.check()?;
                JsonListState::End
            }
            (JsonListState::Entry { entries, .. }, b'{') => return Ok(JsonListState::RestOfEntry(entries)),
            (JsonListState::AfterEntry(entries), b',') => {
                take(input, 1);
                return Ok(JsonListState::Entry { entries, first: false });
            }
            (JsonListState::AfterEntry(_) | JsonListState::Entry { first: true, .. }, b']') => {
                self.pending.drain(..if self.any_kept { 1 } else { start });
                JsonListState::AfterValue
            }
            _ => return Err(FilterError::Malformed("a JSON list")),
        };
        self.pending.extend_from_slice(take(input, 1));
        if let JsonListState::Entry { .. } | JsonListState::End = next {
            out.append(&mut self.pending);
        }
        Ok(next)
    }

    /// Buffers the next piece of a key or a value, and says whether that is whole.
    fn buffer_value(&mut self, input: &mut &[u8]) -> Result<bool> {
        let (piece, last) = self.scanner.take(input)?;
        append_within_limit(&mut self.pending, piece).map(|()| last)
    }
}

impl ReplyParser for JsonListParser {
    fn step(&mut self, input: &mut &[u8], context: &mut FilterContext, out: &mut Vec<u8>) -> Result<()> {
        match self.state {
            JsonListState::RestOfKey { start } => {
                if self.buffer_value(input)? {
                    self.state = JsonListState::Colon(ListKey::of(
                        JsonSyntax::string(&self.pending, start)?.as_bytes(),
                    ));
                }
            }
            JsonListState::RestOfValue { key, start } => {
                if self.buffer_value(input)? {
                    self.seen_keys.note::<JsonSyntax>(key, &mut self.pending, start)?;
                    self.state = JsonListState::AfterValue;
                }
            }
            JsonListState::RestOfEntry(entries) => {
                let piece @ (_, last) = self.scanner.take(input)?;
                self.any_kept |= entries.filter_piece::<JsonSyntax>(piece, &self.pending, context, out)?;
                if last {
                    self.pending.clear();
                    self.pending.extend(self.any_kept.then_some(b','));
                    self.state = JsonListState::AfterEntry(entries);
                }
            }
            _ => self.state = self.between_values(input, out)?,
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut FilterContext, out: &mut Vec<u8>) -> Result<Vec<u8>> {
        let JsonListState::End = self.state else { return Err(FilterError::Truncated) };
        out.append(&mut self.pending);
        Ok(Vec::new())
    }
}
