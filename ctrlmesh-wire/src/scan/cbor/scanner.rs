//! Finds where a CBOR value ends, by counting the values that its open containers still lack.

use super::head::{ARRAY, BYTES, CborHead, MAP, SIMPLE, TAG, TEXT, head};
use crate::scan::{HeaderBuffer, Result, ScanError, ValueScanner, take_counted};

/// Finds the end of one CBOR value that arrives in pieces.
///
/// The default has no limit on depth, so it need not remember containers of a definite length, and
/// allocates nothing for them.
#[derive(Default)]
pub struct CborScanner {
    max_depth: Option<usize>,
    header_buffer: HeaderBuffer,
    /// Bytes of a string that are still to come.
    text: u64,
    /// How many values the innermost remembered container still lacks.
    missing: u64,
    open: Vec<OpenCborContainer>,
}

/// An array, a map or a string in parts whose end has not arrived.
struct OpenCborContainer {
    /// How many values the container around this one lacks after it.
    outer_missing: u64,
    indefinite: bool,
}

impl ValueScanner for CborScanner {
    fn limited(max_depth: usize) -> Self {
        Self { max_depth: Some(max_depth), ..Self::default() }
    }

    fn feed(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        let mut input = bytes;
        loop {
            if self.text == 0 {
                let Some(head) = self.header_buffer.read(&mut input, head)? else { return Ok(None) };
                self.start(head)?;
            }
            take_counted(&mut input, &mut self.text);
            if self.text > 0 {
                return Ok(None);
            }
            while let Some(done) = self.open.pop_if(|it| self.missing == 0 && !it.indefinite) {
                self.missing = done.outer_missing;
            }
            if self.missing == 0 && self.open.is_empty() {
                return Ok(Some(bytes.len() - input.len()));
            }
        }
    }
}

impl CborScanner {
    fn start(&mut self, CborHead { major, argument }: CborHead) -> Result<()> {
        if (major, argument) == (SIMPLE, None) {
            let done = self.open.pop_if(|it| self.missing == 0 && it.indefinite);
            self.missing = done.ok_or(ScanError::Expected("a CBOR value"))?.outer_missing;
            return Ok(());
        }
        self.missing = self.missing.saturating_sub(1);
        match (major, argument) {
            (TAG, _) => self.missing += 1,
            (BYTES | TEXT, Some(length)) => self.text = length,
            (ARRAY, Some(count)) => self.enter(Some(count))?,
            (MAP, Some(count)) => self.enter(Some(count.saturating_mul(2)))?,
            (_, None) => self.enter(None)?,
            _ => {}
        }
        Ok(())
    }

    fn enter(&mut self, values: Option<u64>) -> Result<()> {
        match (self.max_depth, values) {
            (None, Some(values)) => self.missing = self.missing.saturating_add(values),
            (Some(max_depth), _) if self.open.len() >= max_depth => return Err(ScanError::TooDeep),
            _ => {
                self.open
                    .push(OpenCborContainer { outer_missing: self.missing, indefinite: values.is_none() });
                self.missing = values.unwrap_or(0);
            }
        }
        Ok(())
    }
}
