//! Finds where a CBOR value ends, by counting the values that its open containers still lack.

use super::{ARRAY, BYTES, Head, MAP, SIMPLE, TAG, TEXT, head};
use crate::scan::{Lookahead, Result, Scan, WireError, take_due};

/// Finds the end of one CBOR value that arrives in pieces.
///
/// The default has no limit on depth, so it need not remember containers of a definite length, and
/// allocates nothing for them.
#[derive(Default)]
pub struct Scanner {
    max_depth: Option<usize>,
    lookahead: Lookahead,
    /// Bytes of a string that are still to come.
    text: u64,
    /// How many values the innermost remembered container still lacks.
    owed: u64,
    open: Vec<Container>,
}

/// An array, a map or a string in parts whose end has not arrived.
struct Container {
    /// How many values the container around this one lacks after it.
    outer_owed: u64,
    indefinite: bool,
}

impl Scan for Scanner {
    fn limited(max_depth: usize) -> Self {
        Self { max_depth: Some(max_depth), ..Self::default() }
    }

    fn feed(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        let mut input = bytes;
        loop {
            if self.text == 0 {
                let Some(head) = self.lookahead.read(&mut input, head)? else { return Ok(None) };
                self.start(head)?;
            }
            take_due(&mut input, &mut self.text);
            if self.text > 0 {
                return Ok(None);
            }
            while let Some(done) = self.open.pop_if(|it| self.owed == 0 && !it.indefinite) {
                self.owed = done.outer_owed;
            }
            if self.owed == 0 && self.open.is_empty() {
                return Ok(Some(bytes.len() - input.len()));
            }
        }
    }
}

impl Scanner {
    fn start(&mut self, Head { major, argument }: Head) -> Result<()> {
        if (major, argument) == (SIMPLE, None) {
            let done = self.open.pop_if(|it| self.owed == 0 && it.indefinite);
            self.owed = done.ok_or(WireError::Expected("a CBOR value"))?.outer_owed;
            return Ok(());
        }
        self.owed = self.owed.saturating_sub(1);
        match (major, argument) {
            (TAG, _) => self.owed += 1,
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
            (None, Some(values)) => self.owed = self.owed.saturating_add(values),
            (Some(max_depth), _) if self.open.len() >= max_depth => return Err(WireError::TooDeep),
            _ => {
                self.open.push(Container { outer_owed: self.owed, indefinite: values.is_none() });
                self.owed = values.unwrap_or(0);
            }
        }
        Ok(())
    }
}
