//! Filters a CBOR list. Its array starts with a count that is known only at the end, so all the bytes up to there are
//! returned last, as the prefix.

use super::keys::{EntryKind, ListKey, SeenListKeys};
use crate::filter::buffer::append_within_limit;
use crate::filter::error::{FilterError, MAX_DEPTH, Result};
use crate::filter::parser::{FilterContext, ReplyParser};
use crate::scan::cbor::{
    ARRAY, BREAK, CborHead, CborScanner, CborSyntax, MAP, NULL, TAG, encode_head, has_next, head,
};
use crate::scan::{DocumentSyntax, HeaderBuffer, ValueScanner, take};

/// The parser for a CBOR list or Table.
pub struct CborListParser {
    state: CborListState,
    scanner: CborScanner,
    header_buffer: HeaderBuffer,
    seen_keys: SeenListKeys,
    /// What was read since the start, or since the array ended.
    pending: Vec<u8>,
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
enum CborListState {
    /// At the start: reads any tags and the head of the list's map, then goes to `Key`.
    Open,
    /// Between members: goes to `RestOfKey`, or to `End` at the map's break.
    Key,
    /// Inside a key: goes to `Array` for `items` or `rows`, and to `Value` for any other.
    RestOfKey { start: usize },
    /// Inside a value that is not the array of entries: goes to `Key` at its end.
    Value { key: ListKey, start: usize },
    /// After the key `items` or `rows`: reads the array's head and goes to `Entry`, or to `Value` for a null.
    Array(EntryKind),
    /// Between entries: goes to `RestOfEntry`, or to `Key` at the array's end.
    Entry { entries: EntryKind, left: Option<u64> },
    /// Inside an entry: writes or drops it at its end, and goes to `Entry`.
    RestOfEntry { entries: EntryKind, left: Option<u64> },
    /// After the map's break: any further byte is an error.
    End,
}

const NOT_A_LIST: FilterError = FilterError::Malformed("a CBOR list");

impl CborListParser {
    pub fn new() -> Self {
        Self {
            state: CborListState::Open,
            scanner: CborScanner::limited(MAX_DEPTH),
            header_buffer: HeaderBuffer::default(),
            seen_keys: SeenListKeys::default(),
            pending: Vec::new(),
            prefix: None,
            members: None,
            kept: 0,
        }
    }

    /// Reads the head of the list's map, of a tag before that, or of its array.
    fn open(&mut self, input: &mut &[u8]) -> Result<CborListState> {
        let no_array = self.header_buffer.is_empty() && input.first() == Some(&NULL);
        if let (CborListState::Array(entries), true) = (self.state, no_array) {
            return Ok(CborListState::Value { key: ListKey::Entries(entries), start: self.pending.len() });
        }
        let Some(CborHead { major, argument }) = self.header_buffer.read(input, head)? else {
            return Ok(self.state);
        };
        match (self.state, major) {
            (CborListState::Open, TAG | MAP) => {
                let head = argument.map_or(vec![major << 5 | 31], |argument| encode_head(major, argument));
                append_within_limit(&mut self.pending, &head)?;
                self.members = argument;
                Ok(if major == MAP { CborListState::Key } else { CborListState::Open })
            }
            (CborListState::Array(entries), ARRAY) if self.prefix.is_none() => {
                self.prefix = Some(std::mem::take(&mut self.pending));
                self.seen_keys.has_entries = true;
                Ok(CborListState::Entry { entries, left: argument })
            }
            _ => Err(NOT_A_LIST),
        }
    }

    /// Buffers the next piece of a key or a value, and moves on once that is whole.
    fn member(&mut self, input: &mut &[u8], key: Option<ListKey>, start: usize) -> Result<CborListState> {
        let (piece, last) = self.scanner.take(input)?;
        append_within_limit(&mut self.pending, piece)?;
        Ok(match key {
            _ if !last => self.state,
            Some(key) => self
                .seen_keys
                .note::<CborSyntax>(key, &mut self.pending, start)
                .map(|()| CborListState::Key)?,
            None => match ListKey::of(CborSyntax::string(&self.pending, start)?.as_bytes()) {
                ListKey::Entries(entries) => CborListState::Array(entries),
                key => CborListState::Value { key, start: self.pending.len() },
            },
        })
    }
}

impl ReplyParser for CborListParser {
    fn step(&mut self, input: &mut &[u8], context: &mut FilterContext, out: &mut Vec<u8>) -> Result<()> {
        self.state = match self.state {
            CborListState::Open | CborListState::Array(_) => self.open(input)?,
            CborListState::Key if has_next(&mut self.members, input.first()) => {
                CborListState::RestOfKey { start: self.pending.len() }
            }
            CborListState::Key if self.members.is_none() => {
                take(input, 1);
                self.pending.push(BREAK);
                CborListState::End
            }
            CborListState::RestOfKey { start } => self.member(input, None, start)?,
            CborListState::Value { key, start } => self.member(input, Some(key), start)?,
            CborListState::Entry { entries, mut left } => {
                if has_next(&mut left, input.first()) {
                    CborListState::RestOfEntry { entries, left }
                } else {
                    take(input, usize::from(left.is_none()));
                    CborListState::Key
                }
            }
            CborListState::RestOfEntry { entries, left } => {
                let piece @ (_, last) = self.scanner.take(input)?;
                self.kept += u64::from(entries.filter_piece::<CborSyntax>(piece, &[], context, out)?);
                if last { CborListState::Entry { entries, left } } else { self.state }
            }
            CborListState::Key | CborListState::End => return Err(NOT_A_LIST),
        };
        Ok(())
    }

    fn finish(&mut self, _: &mut FilterContext, out: &mut Vec<u8>) -> Result<Vec<u8>> {
        match (self.state, self.members) {
            (CborListState::End, _)
            | (CborListState::Key | CborListState::Entry { left: Some(0), .. }, Some(0)) => {}
            _ => return Err(FilterError::Truncated),
        }
        self.seen_keys.check()?;
        out.append(&mut self.pending);
        Ok(self
            .prefix
            .take()
            .map(|prefix| [prefix, encode_head(ARRAY, self.kept)].concat())
            .unwrap_or_default())
    }
}
