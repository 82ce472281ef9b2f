//! Puts together an object that is split between chunks.

use super::error::{FilterError, MAX_OBJECT_BYTES, Result};

/// The part of one object that has arrived so far.
#[derive(Default)]
pub struct ObjectBuffer {
    /// The bytes that have arrived, unless the object is being skipped.
    pending: Vec<u8>,
    /// How many bytes have arrived, buffered or not. Zero between objects.
    length: usize,
    /// The object is known to be unwanted, so its bytes are only counted.
    skipping: bool,
}

impl ObjectBuffer {
    /// Adds a piece, and returns the whole object at the `last` one unless it was skipped. An object that comes in one
    /// piece is not copied. For any other, `unwanted` is shown the first piece and says whether to skip the object.
    pub fn gather<'a>(
        &'a mut self,
        (piece, last): (&'a [u8], bool),
        unwanted: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Option<&'a [u8]>> {
        let first = self.is_idle();
        check_size(self.length + piece.len())?;
        if first && last {
            return Ok(Some(piece));
        }
        if first {
            self.pending.clear();
            self.skipping = unwanted(piece);
        }
        if !self.skipping {
            self.pending.extend_from_slice(piece);
        }
        self.length = if last { 0 } else { self.length + piece.len() };
        Ok((last && !self.skipping).then_some(&self.pending))
    }

    /// Whether no object is under way.
    pub fn is_idle(&self) -> bool {
        self.length == 0
    }

    /// Frees the buffer if no object is under way, so that a quiet watch keeps none.
    pub fn release(&mut self) {
        if self.is_idle() {
            self.pending = Vec::new();
        }
    }
}

/// Refuses a size over the limit for one object.
pub fn check_size(size: impl TryInto<usize>) -> Result<()> {
    if size.try_into().is_ok_and(|size| size <= MAX_OBJECT_BYTES) {
        Ok(())
    } else {
        Err(FilterError::TooLarge)
    }
}

/// Appends to a buffer that must stay within the limit for one object.
pub fn append_within_limit(buffer: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    check_size(buffer.len() + bytes.len())?;
    buffer.extend_from_slice(bytes);
    Ok(())
}
