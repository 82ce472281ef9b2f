//! The head of a CBOR value, which gives its major type and its length.

use crate::scan::{Result, ScanError, big_endian};

/// The tag that marks a document as CBOR. Kubernetes puts it before an embedded object too.
pub const SELF_DESCRIBED: &[u8] = b"\xd9\xd9\xf7";

/// The value null.
pub const NULL: u8 = 0xf6;

/// Ends a container or a string of indefinite length.
pub const BREAK: u8 = 0xff;

pub(super) const BYTES: u8 = 2;

pub(super) const TEXT: u8 = 3;

/// The major type of an array.
pub const ARRAY: u8 = 4;

/// The major type of a map.
pub const MAP: u8 = 5;

/// The major type of a tag.
pub const TAG: u8 = 6;

pub(super) const SIMPLE: u8 = 7;

/// The head that every CBOR value starts with.
#[derive(Clone, Copy)]
pub struct CborHead {
    /// The value's major type, such as [`MAP`].
    pub major: u8,
    /// A length, a count or a number. `None` is an indefinite length, or a break.
    pub argument: Option<u64>,
}

/// The head that `bytes` start with, and its length.
pub fn head(bytes: &[u8]) -> Result<(CborHead, usize)> {
    let first = *bytes.first().ok_or(ScanError::Truncated)?;
    let major = first >> 5;
    let (argument, width) = match first & 31 {
        small @ ..24 => (Some(u64::from(small)), 0),
        size @ 24..28 => (Some(big_endian(bytes, 1, 1 << (size - 24))?), 1 << (size - 24)),
        31 if matches!(major, BYTES..=MAP | SIMPLE) => (None, 0),
        _ => return Err(ScanError::Expected("a CBOR value")),
    };
    Ok((CborHead { major, argument }, 1 + width))
}

/// The shortest head for `major` and `argument`.
pub fn encode_head(major: u8, argument: u64) -> Vec<u8> {
    let (size, width) = match argument {
        ..24 => (argument as u8, 0),
        24..0x100 => (24, 1),
        0x100..0x1_0000 => (25, 2),
        0x1_0000..0x1_0000_0000 => (26, 4),
        _ => (27, 8),
    };
    [&[major << 5 | size], &argument.to_be_bytes()[8 - width..]].concat()
}
