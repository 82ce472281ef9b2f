//! Finds where a JSON value ends, 64 bytes at a time.
//!
//! Each block becomes bit masks of its quotes, backslashes and brackets. The quotes give a mask of
//! what is inside strings, and the brackets outside them give the depth. Nothing else is checked:
//! whoever receives the bytes decodes them anyway.

use wide::u8x16;

use crate::scan::{Result, ScanError, ValueScanner, tail};

const BLOCK: usize = u64::BITS as usize;

/// Finds the end of one JSON value that arrives in pieces.
pub struct JsonScanner {
    max_depth: usize,
    inside: JsonScanState,
    depth: usize,
    in_string: bool,
    /// The last byte was a backslash that escapes the next.
    escaped: bool,
}

/// The kind of value that is being scanned, which its first byte gives. It is `Nothing` between values.
#[derive(Clone, Copy)]
enum JsonScanState {
    Nothing,
    Literal,
    String,
    Container,
}

impl ValueScanner for JsonScanner {
    fn limited(max_depth: usize) -> Self {
        Self { max_depth, inside: JsonScanState::Nothing, depth: 0, in_string: false, escaped: false }
    }

    fn feed(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        let mut from = 0;
        if let JsonScanState::Nothing = self.inside {
            (self.inside, from) = match bytes.first() {
                None => return Ok(None),
                Some(b'{' | b'[') => (JsonScanState::Container, 0),
                Some(b'"') => (JsonScanState::String, 1),
                Some(&byte) if is_literal(byte) => (JsonScanState::Literal, 0),
                Some(_) => return Err(ScanError::Expected("a JSON value")),
            };
        }
        let end = match self.inside {
            JsonScanState::Container => self.container(bytes)?,
            JsonScanState::String => self.string(bytes, from),
            JsonScanState::Literal | JsonScanState::Nothing => {
                bytes.iter().position(|&byte| !is_literal(byte))
            }
        };
        if end.is_some() {
            *self = Self::limited(self.max_depth);
        }
        Ok(end)
    }
}

fn is_literal(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.')
}

impl JsonScanner {
    fn string(&mut self, bytes: &[u8], mut at: usize) -> Option<usize> {
        while at < bytes.len() {
            if std::mem::take(&mut self.escaped) {
                at += 1;
            }
            at += memchr::memchr2(b'"', b'\\', tail(bytes, at))? + 1;
            if bytes.get(at - 1) == Some(&b'"') {
                return Some(at);
            }
            self.escaped = true;
        }
        None
    }

    fn container(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        let (blocks, rest) = bytes.as_chunks::<BLOCK>();
        for (index, block) in blocks.iter().enumerate() {
            if let Some(end) = self.block(block, BLOCK)? {
                return Ok(Some(index * BLOCK + end));
            }
        }
        if rest.is_empty() {
            return Ok(None);
        }
        let mut padded = [b' '; BLOCK];
        padded[..rest.len()].copy_from_slice(rest);
        Ok(self.block(&padded, rest.len())?.map(|end| blocks.len() * BLOCK + end))
    }

    /// Reads a block whose first `length` bytes are real, and whose others are spaces.
    #[inline(always)]
    fn block(&mut self, block: &[u8; BLOCK], length: usize) -> Result<Option<usize>> {
        let masks = JsonBlockMasks::of(block);
        let quotes = masks.quotes & !self.escaped_bytes(masks.backslashes, length);
        let strings = running_parity(quotes) ^ if self.in_string { u64::MAX } else { 0 };
        self.in_string = strings >> (BLOCK - 1) == 1;

        let (opens, closes) = (masks.opens & !strings, masks.closes & !strings);
        let (opened, closed) = (opens.count_ones() as usize, closes.count_ones() as usize);
        if closed < self.depth && self.depth + opened <= self.max_depth {
            self.depth = self.depth + opened - closed;
            return Ok(None);
        }
        self.follow(opens, closes)
    }

    /// Steps through a block's brackets, for when their order could matter.
    fn follow(&mut self, opens: u64, closes: u64) -> Result<Option<usize>> {
        let mut brackets = opens | closes;
        while brackets != 0 {
            let at = brackets.trailing_zeros();
            self.depth = self.depth + 2 * (opens >> at & 1) as usize - 1;
            if self.depth == 0 {
                return Ok(Some(at as usize + 1));
            }
            if self.depth > self.max_depth {
                return Err(ScanError::TooDeep);
            }
            brackets &= brackets - 1;
        }
        Ok(None)
    }

    /// The mask of bytes that a backslash escapes.
    #[inline(always)]
    fn escaped_bytes(&mut self, backslashes: u64, length: usize) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.escaped));
        let mut left = backslashes & !escaped;
        while left != 0 {
            let backslash = left & left.wrapping_neg();
            escaped |= backslash << 1;
            self.escaped = backslash == 1 << (length - 1);
            left &= !(backslash | backslash << 1);
        }
        escaped
    }
}

/// One bit for each byte of a block, the first byte's lowest.
#[derive(Default)]
struct JsonBlockMasks {
    quotes: u64,
    backslashes: u64,
    opens: u64,
    closes: u64,
}

impl JsonBlockMasks {
    #[inline(always)]
    fn of(block: &[u8; BLOCK]) -> Self {
        let mut masks = Self::default();
        for (index, lane) in block.as_chunks::<16>().0.iter().enumerate() {
            let bytes = u8x16::from_array(*lane);
            // Square and curly brackets differ in this bit alone.
            let curled = bytes | u8x16::splat(0x20);
            let find = |bytes: u8x16, byte| {
                u64::from(bytes.simd_eq(u8x16::splat(byte)).to_bitmask()) << (16 * index)
            };
            masks.quotes |= find(bytes, b'"');
            masks.backslashes |= find(bytes, b'\\');
            masks.opens |= find(curled, b'{');
            masks.closes |= find(curled, b'}');
        }
        masks
    }
}

/// Sets each bit that has an odd number of set bits at or below it.
#[inline(always)]
fn running_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, shift| bits ^ bits << shift)
}
