//! The top-level keys and the entries of a list, in the encodings that are made of maps: JSON, CBOR and YAML.

use crate::filter::error::{FilterError, Result};
use crate::filter::object::{ObjectDecider, ObjectName};
use crate::filter::parser::FilterContext;
use crate::scan::{ByteEdit, DocumentSyntax, write_edited};

/// What a key at the top of a list stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListKey {
    Entries(EntryKind),
    ApiVersion,
    Kind,
    Metadata,
    Other,
}

impl ListKey {
    pub fn of(key: &[u8]) -> Self {
        match key {
            b"items" => Self::Entries(EntryKind::Items),
            b"rows" => Self::Entries(EntryKind::Rows),
            b"apiVersion" => Self::ApiVersion,
            b"kind" => Self::Kind,
            b"metadata" => Self::Metadata,
            _ => Self::Other,
        }
    }
}

/// Whether a reply's array holds the `items` of a list or the `rows` of a Table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    Items,
    Rows,
}

impl EntryKind {
    /// Decides on the entry at `at`.
    pub fn decide<S: DocumentSyntax>(
        self,
        doc: &[u8],
        at: usize,
        decider: &mut ObjectDecider,
    ) -> Result<Option<Vec<ByteEdit>>> {
        match self {
            Self::Items => {
                decider.object::<S>(doc, &ObjectName::read::<S>(doc, at)?.ok_or(FilterError::Unnamed)?)
            }
            Self::Rows => decider.row::<S>(doc, at),
        }
    }

    /// Takes the next piece of an entry. If that completes one to keep, writes `lead` and then the
    /// entry, and returns true.
    pub fn filter_piece<S: DocumentSyntax>(
        self,
        piece: (&[u8], bool),
        lead: &[u8],
        FilterContext { buffer, decider }: &mut FilterContext,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let unwanted = |start: &[u8]| {
            self == Self::Items && decider.drops_early(ObjectName::read::<S>(start, 0).ok().flatten())
        };
        let Some(entry) = buffer.gather(piece, unwanted)? else { return Ok(false) };
        let Some(edits) = self.decide::<S>(entry, 0, decider)? else { return Ok(false) };
        out.extend_from_slice(lead);
        write_edited(entry, edits, out);
        Ok(true)
    }
}

/// The keys seen so far at the top of a reply. They tell a list from a single object, which must not pass unfiltered.
#[derive(Default)]
pub struct SeenListKeys {
    kind: String,
    pub has_entries: bool,
    pub has_metadata: bool,
    has_others: bool,
}

impl SeenListKeys {
    /// Notes a member whose value is at `at` in `doc`, and makes any change to it there.
    pub fn note<S: DocumentSyntax>(&mut self, key: ListKey, doc: &mut Vec<u8>, at: usize) -> Result<()> {
        match key {
            ListKey::Entries(_) if S::is_null(doc, at) => self.has_entries = true,
            ListKey::Entries(_) => return Err(FilterError::Malformed("an array of objects")),
            ListKey::ApiVersion => {}
            ListKey::Kind => self.kind = S::string(doc, at)?.into_owned(),
            ListKey::Metadata if S::is_null(doc, at) => {}
            ListKey::Metadata => {
                self.has_metadata = true;
                // The server's count includes the dropped objects, and the right number is unknown.
                let edits = S::remove(doc, at, "remainingItemCount")?;
                write_edited(&std::mem::take(doc), edits, doc);
            }
            ListKey::Other => self.has_others = true,
        }
        Ok(())
    }

    /// Accepts a list, also one that leaves out its empty `items`, and a `Status`.
    pub fn check(&self) -> Result<()> {
        let is_empty_list = self.kind.ends_with("List") && !self.has_others;
        let known = self.has_entries || is_empty_list || self.kind == "Status";
        if known { Ok(()) } else { Err(FilterError::Malformed("a list, a Table or a Status")) }
    }
}
