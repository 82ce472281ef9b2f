//! Filters a protobuf list. Its envelope starts with a length that is known only at the end, so all the bytes up to
//! there are returned last, as the prefix.

use crate::filter::buffer::{append_within_limit, check_size};
use crate::filter::callback::FilterAction;
use crate::filter::error::{FilterError, Result};
use crate::filter::object::ObjectName;
use crate::filter::parser::{FilterContext, ReplyParser};
use crate::scan::protobuf::{self, MAGIC, ProtobufFieldHeader, RAW, TYPE_META, write_field, write_header};
use crate::scan::{HeaderBuffer, take, take_counted};

/// The field of `ListMeta` that is removed, because it counts the dropped objects too.
const REMAINING_ITEM_COUNT: u64 = 4;

const NOT_A_LIST: FilterError = FilterError::Malformed("a protobuf list or Status");

/// The parser for a protobuf list or `Status`.
#[derive(Default)]
pub struct ProtobufListParser {
    header_buffer: HeaderBuffer,
    /// The field under way, and how much of its payload is still to come.
    field: Option<(ProtobufListPart, u64)>,
    /// The envelope, up to the list.
    prefix: Vec<u8>,
    /// The envelope after the list.
    suffix: Vec<u8>,
    /// How the list numbers its fields. `None` until the list starts.
    layout: Option<ProtobufListLayout>,
    /// How much of the list follows the field under way.
    unread: u64,
    /// How many bytes of the list have been written, which is the length that its envelope must state.
    written: u64,
}

/// Which part of the reply a protobuf field is. A number is the field's own.
#[derive(Clone, Copy)]
enum ProtobufListPart {
    Envelope,
    Metadata(u64),
    Item(u64),
    Status,
}

/// How the message in the envelope numbers its fields.
#[derive(Clone, Copy)]
enum ProtobufListLayout {
    List { metadata: u64, items: u64 },
    Status,
}

impl ProtobufListLayout {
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

impl ProtobufListParser {
    /// The buffer that a field of the envelope goes to now.
    fn envelope(&mut self) -> &mut Vec<u8> {
        if self.layout.is_some() { &mut self.suffix } else { &mut self.prefix }
    }

    /// Starts the field that has this header, which took `size` bytes.
    fn start(
        &mut self,
        ProtobufFieldHeader { number, delimited, length }: ProtobufFieldHeader,
        size: usize,
    ) -> Result<()> {
        let part = match self.layout {
            _ if !delimited => return Err(NOT_A_LIST),
            None if number == RAW => {
                self.layout = Some(ProtobufListLayout::of(&self.prefix[MAGIC.len()..])?);
                self.unread = length;
                if let Some(ProtobufListLayout::Status) = self.layout {
                    check_size(length)?;
                    self.field = Some((ProtobufListPart::Status, std::mem::take(&mut self.unread)));
                }
                return Ok(());
            }
            Some(ProtobufListLayout::List { metadata, items }) if self.unread > 0 => {
                self.unread =
                    self.unread.checked_sub(length.saturating_add(size as u64)).ok_or(NOT_A_LIST)?;
                match number {
                    _ if number == items => ProtobufListPart::Item(number),
                    _ if number == metadata => ProtobufListPart::Metadata(number),
                    _ => return Err(NOT_A_LIST),
                }
            }
            Some(_) if number == RAW => return Err(NOT_A_LIST),
            _ => {
                write_header(number, length, self.envelope());
                ProtobufListPart::Envelope
            }
        };
        check_size(length)?;
        self.field = Some((part, length));
        Ok(())
    }

    /// Takes the next piece of a field, and writes what is kept of the field once it is whole.
    fn read(
        &mut self,
        part: ProtobufListPart,
        piece: (&[u8], bool),
        context: &mut FilterContext,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let FilterContext { buffer, decider } = context;
        let before = out.len();
        let unwanted = |start: &[u8]| {
            matches!(part, ProtobufListPart::Item(_)) && decider.drops_early(ObjectName::peek_protobuf(start))
        };
        let Some(payload) = buffer.gather(piece, unwanted)? else { return Ok(()) };
        match part {
            ProtobufListPart::Envelope => append_within_limit(self.envelope(), payload)?,
            ProtobufListPart::Status => out.extend_from_slice(payload),
            ProtobufListPart::Metadata(number) => {
                write_field(number, &protobuf::without(payload, REMAINING_ITEM_COUNT)?, out)
            }
            ProtobufListPart::Item(number) => match decider.action(&ObjectName::read_protobuf(payload)?)? {
                FilterAction::Keep => write_field(number, payload, out),
                FilterAction::Drop | FilterAction::ReadDetails => {}
                FilterAction::Rename(name) => write_field(number, &protobuf::renamed(payload, &name)?, out),
            },
        }
        self.written += (out.len() - before) as u64;
        Ok(())
    }
}

impl ReplyParser for ProtobufListParser {
    fn step(&mut self, input: &mut &[u8], context: &mut FilterContext, out: &mut Vec<u8>) -> Result<()> {
        if self.prefix.len() < MAGIC.len() {
            self.prefix.extend_from_slice(take(input, 1));
            return if MAGIC.starts_with(&self.prefix) { Ok(()) } else { Err(NOT_A_LIST) };
        }
        let sized = |bytes: &[u8]| protobuf::header(bytes).map(|(header, size)| ((header, size), size));
        if self.field.is_none()
            && let Some((header, size)) = self.header_buffer.read(input, sized)?
        {
            self.start(header, size)?;
        }
        let Some((part, mut left)) = self.field else { return Ok(()) };
        let piece = take_counted(input, &mut left);
        self.field = (left > 0).then_some((part, left));
        self.read(part, (piece, left == 0), context, out)
    }

    fn finish(&mut self, _: &mut FilterContext, out: &mut Vec<u8>) -> Result<Vec<u8>> {
        if self.layout.is_none() || self.unread > 0 || self.field.is_some() || !self.header_buffer.is_empty()
        {
            return Err(FilterError::Truncated);
        }
        out.append(&mut self.suffix);
        let mut prefix = self.prefix.clone();
        write_header(RAW, self.written, &mut prefix);
        Ok(prefix)
    }
}
