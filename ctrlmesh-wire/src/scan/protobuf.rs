//! Protobuf fields, and the envelope that Kubernetes puts around a message.

use super::{Result, ScanError, span, tail};

/// What an envelope starts with. A `runtime.Unknown` message follows.
pub const MAGIC: &[u8] = b"k8s\0";
/// The envelope's field for the message's `apiVersion` (1) and `kind` (2).
pub const TYPE_META: u64 = 1;
/// The envelope's field for the message itself.
pub const RAW: u64 = 2;
/// The path from any object to its `metadata.name`.
pub(crate) const NAME: [u64; 2] = [1, 1];
/// The path from any object to its `metadata.namespace`.
pub(crate) const NAMESPACE: [u64; 2] = [1, 3];
/// The path from any object to its `metadata.uid`.
pub(crate) const UID: [u64; 2] = [1, 5];

const DELIMITED: u64 = 2;

/// The tag and length that come before a field's payload. A varint's value counts as part of its header.
#[derive(Clone, Copy)]
pub(crate) struct ProtobufFieldHeader {
    pub number: u64,
    /// Whether the payload is a string, bytes or a message.
    pub delimited: bool,
    pub length: u64,
}

/// One field of a message.
pub(crate) struct ProtobufField<'a> {
    pub header: ProtobufFieldHeader,
    pub payload: &'a [u8],
    /// The header and the payload, as they were written.
    pub bytes: &'a [u8],
}

impl ProtobufField<'_> {
    /// The value of a boolean whose tag has one byte.
    pub(crate) fn is_true(&self) -> bool {
        self.bytes.iter().skip(1).any(|byte| byte & 0x7f != 0)
    }
}

/// The varint at `at`, and where it ends.
fn varint(bytes: &[u8], at: usize) -> Result<(u64, usize)> {
    let mut value = 0;
    for index in 0..10 {
        let byte = bytes.get(at + index).ok_or(ScanError::Truncated)?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Ok((value, at + index + 1));
        }
    }
    Err(ScanError::Expected("a varint of at most ten bytes"))
}

/// The header that `bytes` start with, and its length.
pub(crate) fn header(bytes: &[u8]) -> Result<(ProtobufFieldHeader, usize)> {
    let (tag, at) = varint(bytes, 0)?;
    let (length, end) = match tag & 7 {
        // Go would cut such a number short, and take this for another field.
        _ if tag > u32::MAX.into() => return Err(ScanError::Expected("a protobuf field")),
        0 => (0, varint(bytes, at)?.1),
        1 => (8, at),
        DELIMITED => varint(bytes, at)?,
        5 => (4, at),
        _ => return Err(ScanError::Expected("a protobuf field")),
    };
    Ok((ProtobufFieldHeader { number: tag >> 3, delimited: tag & 7 == DELIMITED, length }, end))
}

fn field(message: &[u8]) -> Result<ProtobufField<'_>> {
    let (header, start) = header(message)?;
    let payload = span(message, start, header.length)?;
    Ok(ProtobufField { header, payload, bytes: &message[..start + payload.len()] })
}

/// A message's fields, in the order written.
pub(crate) fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<ProtobufField<'_>>> {
    std::iter::from_fn(move || {
        let next = (!message.is_empty()).then(|| field(message))?;
        message = next.as_ref().map_or(&[], |field| tail(message, field.bytes.len()));
        Some(next)
    })
}

/// The payload at `path`, as a decoder reads it: repeats of a message merge, and the last value wins.
pub fn get<'a>(message: &'a [u8], path: &[u64]) -> Result<Option<&'a [u8]>> {
    let Some((&number, deeper)) = path.split_first() else { return Ok(Some(message)) };
    fields(message).try_fold(None, |found, field| match field? {
        field if field.header.number != number => Ok(found),
        field if field.header.delimited => Ok(get(field.payload, deeper)?.or(found)),
        _ => Err(ScanError::Expected("a length-delimited field")),
    })
}

/// As much of the first payload at `path` as there is, in a message that may be cut short.
pub(crate) fn peek<'a>(message: &'a [u8], path: &[u64]) -> Option<&'a [u8]> {
    path.iter().try_fold(message, |mut message, &number| {
        loop {
            let (header, start) = header(message).ok()?;
            if header.number == number {
                return Some(span(message, start, header.length).unwrap_or(tail(message, start)));
            }
            message = tail(message, field(message).ok()?.bytes.len());
        }
    })
}

/// `message` with the payload that [`get`] finds passed through `edit`, and the lengths around it put right.
pub(crate) fn rewrite(
    message: &[u8],
    path: &[u64],
    edit: &impl Fn(&[u8]) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let Some((&number, deeper)) = path.split_first() else { return edit(message) };
    let (mut target, mut at) = (None, 0);
    for field in fields(message) {
        let ProtobufField { header, payload, bytes } = field?;
        if header.number == number && header.delimited && get(payload, deeper)?.is_some() {
            target = Some((at..at + bytes.len(), payload));
        }
        at += bytes.len();
    }
    let Some((range, payload)) = target else { return Ok(message.into()) };
    let mut out = message[..range.start].to_vec();
    write_field(number, &rewrite(payload, deeper, edit)?, &mut out);
    out.extend_from_slice(&message[range.end..]);
    Ok(out)
}

/// `message` without its field `number`.
pub(crate) fn without(message: &[u8], number: u64) -> Result<Vec<u8>> {
    fields(message).try_fold(Vec::new(), |mut out, field| {
        let field = field?;
        if field.header.number != number {
            out.extend_from_slice(field.bytes);
        }
        Ok(out)
    })
}

/// `object` under another `metadata.name`.
pub(crate) fn renamed(object: &[u8], name: &str) -> Result<Vec<u8>> {
    rewrite(object, &NAME, &|_| Ok(name.into()))
}

fn without_magic(envelope: &[u8]) -> Result<&[u8]> {
    envelope.strip_prefix(MAGIC).ok_or(ScanError::Expected("Kubernetes' protobuf prefix"))
}

/// The message in an envelope.
pub fn unwrap(envelope: &[u8]) -> Result<&[u8]> {
    Ok(get(without_magic(envelope)?, &[RAW])?.unwrap_or_default())
}

/// `envelope` with its message passed through `edit`.
pub(crate) fn rewrap(envelope: &[u8], edit: &impl Fn(&[u8]) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    Ok([MAGIC, &rewrite(without_magic(envelope)?, &[RAW], edit)?].concat())
}

/// Appends the header of a length-delimited field.
pub(crate) fn write_header(number: u64, length: u64, out: &mut Vec<u8>) {
    for mut value in [number << 3 | DELIMITED, length] {
        while value >= 0x80 {
            out.push(value as u8 | 0x80);
            value >>= 7;
        }
        out.push(value as u8);
    }
}

/// Appends a length-delimited field.
pub fn write_field(number: u64, payload: &[u8], out: &mut Vec<u8>) {
    write_header(number, payload.len() as u64, out);
    out.extend_from_slice(payload);
}
