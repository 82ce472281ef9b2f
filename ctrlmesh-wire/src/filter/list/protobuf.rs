//! Filters a protobuf list. Its envelope starts with a length that is known only at the end, so all the bytes up to
//! there are returned last, as the prefix.

use crate::filter::carry::{check_size, hold};
use crate::filter::object::{Identity, Sieve};
use crate::filter::{FilterError, Form, Result, Verdict};
use crate::scan::protobuf::{self, Header, MAGIC, RAW, TYPE_META, write_field, write_header};
use crate::scan::{Lookahead, take, take_due};

/// The field of `ListMeta` that is removed, because it counts the dropped objects too.
const REMAINING_ITEM_COUNT: u64 = 4;

const NOT_A_LIST: FilterError = FilterError::Malformed("a protobuf list or Status");

/// The parser for a protobuf list or `Status`.
#[derive(Default)]
pub struct List {
    lookahead: Lookahead,
    /// The field under way, and how much of its payload is still to come.
    field: Option<(Part, u64)>,
    /// The envelope, up to the list.
    prefix: Vec<u8>,
    /// The envelope after the list.
    suffix: Vec<u8>,
    /// How the list numbers its fields. `None` until the list starts.
    layout: Option<Layout>,
    /// How much of the list follows the field under way.
    unread: u64,
    /// How many bytes of the list have been written, which is the length that its envelope must state.
    written: u64,
}

/// Which part of the reply a protobuf field is. A number is the field's own.
#[derive(Clone, Copy)]
enum Part {
    Envelope,
    Metadata(u64),
    Item(u64),
    Status,
}

/// How the message in the envelope numbers its fields.
#[derive(Clone, Copy)]
enum Layout {
    List { metadata: u64, items: u64 },
    Status,
}

impl Layout {
    fn of(envelope: &[u8]) -> Result<Self> {
        let type_meta = |number| protobuf::get(envelope, &[TYPE_META, number]).map(Option::unwrap_or_default);
        match (type_meta(1)?, type_meta(2)?) {
            (_, b"Status") => Ok(Self::Status),
            (b"meta.k8s.io/v1beta1", b"PartialObjectMetadataList") => {
                Ok(Self::List { metadata: 2, items: 1 })
            }
            (_, kind) if kind.ends_with(b"List") => Ok(Self::List { metadata: 1, items: 2 }),
            _ => Err(NOT_A_LIST),
        }
    }
}

impl List {
    /// The buffer that a field of the envelope goes to now.
    fn envelope(&mut self) -> &mut Vec<u8> {
        if self.layout.is_some() { &mut self.suffix } else { &mut self.prefix }
    }

    /// Starts the field that has this header, which took `size` bytes.
    fn start(&mut self, Header { number, delimited, length }: Header, size: usize) -> Result<()> {
        let part = match self.layout {
            _ if !delimited => return Err(NOT_A_LIST),
            None if number == RAW => {
                self.layout = Some(Layout::of(&self.prefix[MAGIC.len()..])?);
                self.unread = length;
                if let Some(Layout::Status) = self.layout {
                    check_size(length)?;
                    self.field = Some((Part::Status, std::mem::take(&mut self.unread)));
                }
                return Ok(());
            }
            Some(Layout::List { metadata, items }) if self.unread > 0 => {
                self.unread =
                    self.unread.checked_sub(length.saturating_add(size as u64)).ok_or(NOT_A_LIST)?;
                match number {
                    _ if number == items => Part::Item(number),
                    _ if number == metadata => Part::Metadata(number),
                    _ => return Err(NOT_A_LIST),
                }
            }
            Some(_) if number == RAW => return Err(NOT_A_LIST),
            _ => {
                write_header(number, length, self.envelope());
                Part::Envelope
            }
        };
        check_size(length)?;
        self.field = Some((part, length));
        Ok(())
    }

    /// Takes the next piece of a field, and writes what is kept of the field once it is whole.
    fn read(&mut self, part: Part, piece: (&[u8], bool), sieve: &mut Sieve, out: &mut Vec<u8>) -> Result<()> {
        let Sieve { carry, court } = sieve;
        let before = out.len();
        let unwanted =
            |start: &[u8]| matches!(part, Part::Item(_)) && court.drops_early(Identity::peek_protobuf(start));
        let Some(payload) = carry.gather(piece, unwanted)? else { return Ok(()) };
        match part {
            Part::Envelope => hold(self.envelope(), payload)?,
            Part::Status => out.extend_from_slice(payload),
            Part::Metadata(number) => {
                write_field(number, &protobuf::without(payload, REMAINING_ITEM_COUNT)?, out)
            }
            Part::Item(number) => match court.verdict(&Identity::read_protobuf(payload)?) {
                Verdict::Keep => write_field(number, payload, out),
                Verdict::Drop => {}
                Verdict::Rename(name) => write_field(number, &protobuf::renamed(payload, &name)?, out),
            },
        }
        self.written += (out.len() - before) as u64;
        Ok(())
    }
}

impl Form for List {
    fn step(&mut self, input: &mut &[u8], sieve: &mut Sieve, out: &mut Vec<u8>) -> Result<()> {
        if self.prefix.len() < MAGIC.len() {
            self.prefix.extend_from_slice(take(input, 1));
            return if MAGIC.starts_with(&self.prefix) { Ok(()) } else { Err(NOT_A_LIST) };
        }
        let sized = |bytes: &[u8]| protobuf::header(bytes).map(|(header, size)| ((header, size), size));
        if self.field.is_none()
            && let Some((header, size)) = self.lookahead.read(input, sized)?
        {
            self.start(header, size)?;
        }
        let Some((part, mut left)) = self.field else { return Ok(()) };
        let piece = take_due(input, &mut left);
        self.field = (left > 0).then_some((part, left));
        self.read(part, (piece, left == 0), sieve, out)
    }

    fn finish(&mut self, _: &mut Sieve, out: &mut Vec<u8>) -> Result<Vec<u8>> {
        if self.layout.is_none() || self.unread > 0 || self.field.is_some() || !self.lookahead.is_empty() {
            return Err(FilterError::Truncated);
        }
        out.append(&mut self.suffix);
        let mut prefix = self.prefix.clone();
        write_header(RAW, self.written, &mut prefix);
        Ok(prefix)
    }
}
