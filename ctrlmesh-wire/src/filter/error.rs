//! Why a reply cannot be filtered, and the limits on what the filter reads.

use crate::scan::ScanError;

/// The most bytes in one list item or one watch event.
pub const MAX_OBJECT_BYTES: usize = 32 << 20;

/// The deepest nesting in one JSON or CBOR object.
pub const MAX_DEPTH: usize = 10_000;

/// Why a reply cannot be filtered. The text never quotes the reply's body.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    /// The reply has this `Content-Type`, which the filter does not read.
    #[error("a reply of type {0:?} cannot be filtered; ask for JSON or protobuf")]
    Unsupported(String),
    /// The reply stopped before its end.
    #[error("the reply was cut off")]
    Truncated,
    /// The reply has something else where this should be.
    #[error("the reply is malformed: expected {0}")]
    Malformed(&'static str),
    /// An object has no name to decide by.
    #[error("an object in the reply has no metadata.name, so it cannot be filtered")]
    Unnamed,
    /// An object is over [`MAX_OBJECT_BYTES`].
    #[error("an object in the reply is larger than {} MiB", MAX_OBJECT_BYTES >> 20)]
    TooLarge,
    /// An object is nested past [`MAX_DEPTH`].
    #[error("an object in the reply is nested more than {MAX_DEPTH} deep")]
    TooDeep,
}

impl From<ScanError> for FilterError {
    fn from(error: ScanError) -> Self {
        match error {
            // Scanners are given whole objects, so this is a wrong length inside one, not a reply that was cut off.
            ScanError::Truncated => Self::Malformed("a value that ends within its object"),
            ScanError::Expected(what) => Self::Malformed(what),
            ScanError::TooDeep => Self::TooDeep,
        }
    }
}

pub(super) type Result<T> = std::result::Result<T, FilterError>;
