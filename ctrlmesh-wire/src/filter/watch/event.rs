//! Decides on one watch event.

use std::borrow::Cow;

use crate::filter::callback::FilterAction;
use crate::filter::error::{FilterError, MAX_DEPTH, Result};
use crate::filter::object::{ObjectDecider, ObjectName};
use crate::scan::{ByteEdit, DocumentSyntax, protobuf};

const NOT_AN_EVENT: FilterError = FilterError::Malformed("a watch event with a type and an object");

const DELETED: &[u8] = b"DELETED";

/// Where the bookmark that ends a streaming list says so.
const END_OF_INITIAL_EVENTS: [&str; 3] = ["metadata", "annotations", "k8s.io/initial-events-end"];

/// A protobuf event's field for its type.
const TYPE: [u64; 1] = [1];
/// The path from a protobuf event to its object's envelope.
const OBJECT: [u64; 2] = [2, 1];

/// Whether an event of this type is about the stream and not about an object, and so is always kept.
fn is_always_kept(event_type: &[u8]) -> bool {
    matches!(event_type, b"BOOKMARK" | b"ERROR")
}

/// Where an event's object is, and the event's type.
fn open<S: DocumentSyntax>(event: &[u8]) -> Result<(usize, Cow<'_, str>)> {
    let event_type = S::string(event, S::find(event, 0, &["type"])?.ok_or(NOT_AN_EVENT)?)?;
    Ok((S::find(event, 0, &["object"])?.ok_or(NOT_AN_EVENT)?, event_type))
}

/// The name of an event's object, if the event's first bytes are enough to tell.
pub fn peek<S: DocumentSyntax>(start: &[u8]) -> Option<ObjectName<'_>> {
    let (object, _) = open::<S>(start).ok().filter(|(_, it)| !is_always_kept(it.as_bytes()))?;
    ObjectName::read::<S>(start, object).ok()?
}

/// Decides on the JSON or CBOR events of one watch.
#[derive(Default)]
pub struct EventDecider {
    /// A Table watch names its columns only in its first event. These are from one that was dropped.
    columns: Option<Vec<u8>>,
}

impl EventDecider {
    /// The edits to make to `event`, or `None` to drop it.
    pub fn decide<S: DocumentSyntax>(
        &mut self,
        event: &[u8],
        decider: &mut ObjectDecider,
    ) -> Result<Option<Vec<ByteEdit>>> {
        let (object, event_type) = open::<S>(event)?;
        let always_kept = is_always_kept(event_type.as_bytes());
        decider.is_deleted = event_type.as_bytes() == DELETED;
        if !always_kept && let Some(object_name) = ObjectName::read::<S>(event, object)? {
            return decider.object::<S>(event, &object_name);
        }
        // Unlike an object, a Table has no name.
        let Some(rows) = S::find(event, object, &["rows"])? else {
            return if always_kept { Ok(Some(Vec::new())) } else { Err(FilterError::Unnamed) };
        };
        let mut edits = Some(Vec::new());
        for row in S::elements(event, rows)? {
            let more = if always_kept {
                Some(bookmark_row::<S>(event, row, decider)?)
            } else {
                decider.row::<S>(event, row)?
            };
            edits = edits.zip(more).map(|(edits, more)| edits.into_iter().chain(more).collect());
        }
        self.pass_on_columns::<S>(event, object, edits.as_mut())?;
        Ok(edits)
    }

    /// Saves the columns of a dropped Table, or gives the saved ones to a kept Table that has none.
    fn pass_on_columns<S: DocumentSyntax>(
        &mut self,
        event: &[u8],
        table: usize,
        kept: Option<&mut Vec<ByteEdit>>,
    ) -> Result<()> {
        let Some(columns) = S::member(event, table, "columnDefinitions")? else { return Ok(()) };
        let range = columns.value..S::end(event, columns.value)?;
        let has_none = S::is_null(event, range.start) || S::elements(event, range.start)?.is_empty();
        match kept {
            Some(edits) => {
                edits.extend(self.columns.take().filter(|_| has_none).map(|bytes| ByteEdit { range, bytes }))
            }
            None if has_none => {}
            None => self.columns = event.get(range).map(Vec::from),
        }
        Ok(())
    }
}

/// The edits to a bookmark's row. Even for a client that wants no objects, the apiserver leaves the one that ends a
/// streaming list.
fn bookmark_row<S: DocumentSyntax>(
    event: &[u8],
    row: usize,
    decider: &ObjectDecider,
) -> Result<Vec<ByteEdit>> {
    Ok(match S::find(event, row, &["object"])? {
        Some(object) if S::find(event, object, &END_OF_INITIAL_EVENTS)?.is_none() => {
            Vec::from_iter(decider.strip::<S>(event, object)?)
        }
        _ => Vec::new(),
    })
}

/// Like [`peek`], for protobuf.
pub fn peek_protobuf(start: &[u8]) -> Option<ObjectName<'_>> {
    let event_type = protobuf::fields(start).next()?.ok().filter(|it| [it.header.number] == TYPE)?.payload;
    let envelope = protobuf::peek(start, &OBJECT).filter(|_| !is_always_kept(event_type))?;
    ObjectName::peek_protobuf(protobuf::peek(envelope.strip_prefix(protobuf::MAGIC)?, &[protobuf::RAW])?)
}

/// The protobuf event to send in place of `event`, if any.
pub fn decide_protobuf<'a>(event: &'a [u8], decider: &mut ObjectDecider) -> Result<Option<Cow<'a, [u8]>>> {
    let event_type = protobuf::get(event, &TYPE)?.ok_or(NOT_AN_EVENT)?;
    if is_always_kept(event_type) {
        return Ok(Some(event.into()));
    }
    decider.is_deleted = event_type == DELETED;
    let object = protobuf::unwrap(protobuf::get(event, &OBJECT)?.ok_or(NOT_AN_EVENT)?)?;
    Ok(match decider.action(&ObjectName::read_protobuf(object)?)? {
        FilterAction::Keep => Some(event.into()),
        FilterAction::Drop | FilterAction::ReadDetails => None,
        FilterAction::Rename(name) => {
            let rename =
                |envelope: &[u8]| protobuf::rewrap(envelope, &|object| protobuf::renamed(object, &name));
            Some(protobuf::rewrite(event, &OBJECT, &rename)?.into())
        }
    })
}

/// An event is one more level around its object.
pub const MAX_EVENT_DEPTH: usize = MAX_DEPTH + 1;

/// A stream may end between events, and nowhere else.
pub fn end_of_stream(between_events: bool) -> Result<Vec<u8>> {
    if between_events { Ok(Vec::new()) } else { Err(FilterError::Truncated) }
}
