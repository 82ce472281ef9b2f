//! Finds a pod's private CA in what its operator writes.
//!
//! What is looked for is 64 bytes of the CA's public key, which no other certificate has. They may arrive as they
//! are, or in up to four layers of base64, as PEM in a kubeconfig in a Secret that is itself in a Secret. Each layer
//! has three alignments, and line breaks may cut it anywhere. So every run of `RUN` bytes of every form goes into
//! a Bloom filter, and a body is probed once every `STRIDE` bytes, whatever the number of forms.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use memchr::memmem;

/// What precedes the coordinates of a P-384 or a P-256 public key in a certificate: a BIT STRING, uncompressed.
const KEY_HEADERS: [[u8; 4]; 2] = [[0x03, 0x62, 0x00, 0x04], [0x03, 0x42, 0x00, 0x04]];
const KEY_BYTES: usize = 64;
const LAYERS: usize = 4;
/// In the deepest layer, this many bytes still hold over 50 bits of the key.
const RUN: usize = 24;
/// A line of PEM keeps at least 42 characters of the key together, and any `RUN + STRIDE - 1` are found.
const STRIDE: usize = 8;
const FILTER_WORDS: usize = 2048;
/// What is kept of one chunk for the next: enough for a run and a stride in which every byte is a JSON escape.
const OVERLAP: usize = (RUN + STRIDE) * 6;

/// Recognises one CA's public key in any of its encodings. It takes 24 KiB.
pub struct CaFingerprint {
    /// Every form of the key, one after another.
    forms: Vec<u8>,
    filter: Vec<u64>,
}

impl CaFingerprint {
    /// The fingerprint of a CA. `None` unless `pem` is one certificate with a P-384 or P-256 key.
    pub fn of(pem: &[u8]) -> Option<Self> {
        let lines = pem.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"-"));
        let der = STANDARD.decode(lines.flat_map(<[u8]>::trim_ascii).copied().collect::<Vec<_>>()).ok()?;
        let start = KEY_HEADERS.iter().filter_map(|it| Some(memmem::find(&der, it)? + it.len())).min()?;
        let key = der.get(start..start + KEY_BYTES)?;

        let mut forms = vec![key.to_vec()];
        forms.extend(alignments(key));
        // Only a certificate's own base64 is encoded again, and there the key's alignment is known.
        let mut layer = vec![encode_from(key, (3 - start % 3) % 3)];
        for _ in 1..LAYERS {
            layer = layer.iter().flat_map(|form| alignments(form)).collect();
            forms.extend(layer.iter().cloned());
        }
        let mut filter = vec![0; FILTER_WORDS];
        for run in forms.iter().flat_map(|form| form.windows(RUN)) {
            let (word, bits) = position(run);
            *filter.get_mut(word)? |= bits;
        }
        Some(Self { forms: forms.concat(), filter })
    }

    /// Whether `bytes` carry the CA.
    pub fn is_in(&self, bytes: &[u8]) -> bool {
        // Some JSON encoders escape the `/` and `+` of base64.
        let has_escapes = || memmem::find(bytes, br"\/").or_else(|| memmem::find(bytes, br"\u002")).is_some();
        self.has_run(bytes) || has_escapes() && self.has_run(&unescape(bytes))
    }

    fn has_run(&self, bytes: &[u8]) -> bool {
        bytes.windows(RUN).step_by(STRIDE).any(|run| {
            let (word, bits) = position(run);
            self.filter.get(word).is_some_and(|word| word & bits == bits)
                && memmem::find(&self.forms, run).is_some()
        })
    }
}

/// Looks for a CA in a body that comes in chunks.
pub struct CaScanner {
    fingerprint: Arc<CaFingerprint>,
    /// The end of what has come so far.
    recent: Vec<u8>,
}

impl CaScanner {
    /// A scanner for one body.
    pub fn new(fingerprint: Arc<CaFingerprint>) -> Self {
        Self { fingerprint, recent: Vec::new() }
    }

    /// Whether `chunk` carries the CA, alone or with the chunks before it.
    pub fn finds_in(&mut self, chunk: &[u8]) -> bool {
        let is_first = self.recent.is_empty();
        let (start, rest) = chunk.split_at(chunk.len().min(OVERLAP));
        self.recent.extend_from_slice(start);
        let is_found = !is_first && self.fingerprint.is_in(&self.recent) || self.fingerprint.is_in(chunk);
        self.recent.extend_from_slice(&rest[rest.len().saturating_sub(OVERLAP)..]);
        self.recent.drain(..self.recent.len().saturating_sub(OVERLAP));
        is_found
    }
}

/// What base64 makes of `bytes`, wherever in a longer text they stand.
fn alignments(bytes: &[u8]) -> [Vec<u8>; 3] {
    [0, 1, 2].map(|skipped| encode_from(bytes, skipped))
}

/// Encodes only whole groups of three, since the others depend on what surrounds `bytes`.
fn encode_from(bytes: &[u8], skipped: usize) -> Vec<u8> {
    let rest = bytes.get(skipped..).unwrap_or_default();
    STANDARD_NO_PAD.encode(&rest[..rest.len() - rest.len() % 3]).into()
}

/// The word of the filter that stands for `run`, and four bits in it.
fn position(run: &[u8]) -> (usize, u64) {
    let mix = |hash: u64, word: &[u8; 8]| {
        let product = u128::from(hash ^ u64::from_le_bytes(*word)) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    let hash = run.as_chunks::<8>().0.iter().fold(0, mix);
    let bits = [0, 6, 12, 18].into_iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
    ((hash >> 32) as usize % FILTER_WORDS, bits)
}

/// Undoes JSON's escapes of `/` and `+`.
fn unescape(mut bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(bytes.len());
    loop {
        let (byte, rest) = match bytes {
            [b'\\', b'/', rest @ ..] | [b'\\', b'u', b'0', b'0', b'2', b'f' | b'F', rest @ ..] => {
                (b'/', rest)
            }
            [b'\\', b'u', b'0', b'0', b'2', b'b' | b'B', rest @ ..] => (b'+', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return plain,
        };
        plain.push(byte);
        bytes = rest;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn wrapped(bytes: &[u8], width: usize, line_end: &str) -> String {
        let text = STANDARD.encode(bytes);
        text.as_bytes().chunks(width).map(|line| String::from_utf8_lossy(line) + line_end).collect()
    }

    fn der(offset: usize, key: &[u8]) -> Vec<u8> {
        [&vec![0x30; offset][..], &KEY_HEADERS[offset % 2], key, &[0x30; 200]].concat()
    }

    fn pem(der: &[u8], line_end: &str) -> String {
        format!(
            "-----BEGIN CERTIFICATE-----{line_end}{}-----END CERTIFICATE-----",
            wrapped(der, 64, line_end)
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_ca_is_found_in_every_form_and_another_in_none(
            keys in prop::collection::vec(any::<u8>(), 2 * KEY_BYTES),
            offset in 100..148_usize,
            line_end in prop::sample::select(vec!["\n", "\r\n", r"\n", "\n      "]),
            prefixes in prop::collection::vec(0..12_usize, 0..LAYERS),
            width in prop::sample::select(vec![76, 1 << 20]),
            is_escaped: bool,
            chunk in 1..600_usize,
        ) {
            let (own, other) = (der(offset, &keys[..KEY_BYTES]), der(offset, &keys[KEY_BYTES..]));
            let fingerprint = Arc::new(CaFingerprint::of(pem(&own, "\n").as_bytes()).unwrap());
            for (der, expected) in [(own, true), (other, false)] {
                let mut text = pem(&der, line_end);
                for prefix in &prefixes {
                    text = wrapped(("x".repeat(*prefix) + &text).as_bytes(), width, "\n");
                }
                if is_escaped {
                    text = text.replace('/', r"\/").replace('+', r"\u002B");
                }
                let mut scanner = CaScanner::new(fingerprint.clone());
                prop_assert_eq!(text.as_bytes().chunks(chunk).any(|it| scanner.finds_in(it)), expected);
                prop_assert_eq!(fingerprint.is_in(text.as_bytes()), expected);
                prop_assert_eq!(fingerprint.is_in(&der), expected);
            }
        }
    }
}
