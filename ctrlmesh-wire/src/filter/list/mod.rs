//! Filters lists and Tables, with one parser for each encoding.

mod cbor;
mod json;
mod protobuf;
mod yaml;

use super::object::{Court, Identity, Sieve};
use super::{FilterError, Form, Result};
use crate::encoding::Encoding;
use crate::scan::{Edit, Syntax, write_edited};

/// The parser for a list in `encoding`.
pub fn form(encoding: Encoding) -> Box<dyn Form> {
    match encoding {
        Encoding::Json => Box::new(json::List::new()),
        Encoding::Protobuf => Box::new(protobuf::List::default()),
        Encoding::Yaml => Box::new(yaml::List::default()),
        Encoding::Cbor => Box::new(cbor::List::new()),
    }
}

/// What a key at the top of a list stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Key {
    Entries(Entries),
    ApiVersion,
    Kind,
    Metadata,
    Other,
}

impl Key {
    fn of(key: &[u8]) -> Self {
        match key {
            b"items" => Self::Entries(Entries::Items),
            b"rows" => Self::Entries(Entries::Rows),
            b"apiVersion" => Self::ApiVersion,
            b"kind" => Self::Kind,
            b"metadata" => Self::Metadata,
            _ => Self::Other,
        }
    }
}

/// Whether a reply's array holds the `items` of a list or the `rows` of a Table.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Entries {
    Items,
    Rows,
}

impl Entries {
    /// Decides on the entry at `at`.
    fn decide<S: Syntax>(self, doc: &[u8], at: usize, court: &mut Court) -> Result<Option<Vec<Edit>>> {
        match self {
            Self::Items => {
                court.object::<S>(doc, &Identity::read::<S>(doc, at)?.ok_or(FilterError::Anonymous)?)
            }
            Self::Rows => court.row::<S>(doc, at),
        }
    }

    /// Takes the next piece of an entry. If that completes one to keep, writes `lead` and then the
    /// entry, and returns true.
    fn sift<S: Syntax>(
        self,
        piece: (&[u8], bool),
        lead: &[u8],
        Sieve { carry, court }: &mut Sieve,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let unwanted = |start: &[u8]| {
            self == Self::Items && court.drops_early(Identity::read::<S>(start, 0).ok().flatten())
        };
        let Some(entry) = carry.gather(piece, unwanted)? else { return Ok(false) };
        let Some(edits) = self.decide::<S>(entry, 0, court)? else { return Ok(false) };
        out.extend_from_slice(lead);
        write_edited(entry, edits, out);
        Ok(true)
    }
}

/// The keys seen so far at the top of a reply. They tell a list from a single object, which must not pass unfiltered.
#[derive(Default)]
struct Outline {
    kind: String,
    has_entries: bool,
    has_metadata: bool,
    has_others: bool,
}

impl Outline {
    /// Notes a member whose value is at `at` in `doc`, and makes any change to it there.
    fn note<S: Syntax>(&mut self, key: Key, doc: &mut Vec<u8>, at: usize) -> Result<()> {
        match key {
            Key::Entries(_) if S::is_null(doc, at) => self.has_entries = true,
            Key::Entries(_) => return Err(FilterError::Malformed("an array of objects")),
            Key::ApiVersion => {}
            Key::Kind => self.kind = S::string(doc, at)?.into_owned(),
            Key::Metadata if S::is_null(doc, at) => {}
            Key::Metadata => {
                self.has_metadata = true;
                // The server's count includes the dropped objects, and the right number is unknown.
                let edits = S::remove(doc, at, "remainingItemCount")?;
                write_edited(&std::mem::take(doc), edits, doc);
            }
            Key::Other => self.has_others = true,
        }
        Ok(())
    }

    /// Accepts a list, also one that leaves out its empty `items`, and a `Status`.
    fn check(&self) -> Result<()> {
        let is_empty_list = self.kind.ends_with("List") && !self.has_others;
        let known = self.has_entries || is_empty_list || self.kind == "Status";
        if known { Ok(()) } else { Err(FilterError::Malformed("a list, a Table or a Status")) }
    }
}
