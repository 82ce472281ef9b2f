//! Compares each of ctrlmesh's parsers with a decoder that shares no code with it.
//!
//! Each public module is a target. Its `check` takes any bytes, and panics at a finding. Its `mutate` keeps enough
//! of an input's structure to get past lengths and checksums.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic is how a target reports")]

pub mod body;
mod fields;
pub mod files;
pub mod intercept;
mod kubernetes;
mod maps;
pub mod protobuf;
pub mod request;
mod state_file;
mod stream;
pub mod yaml;

// These modules are shared with the filter's property tests.
#[path = "../../ctrlmesh-wire/tests/filter/generate.rs"]
#[expect(dead_code, reason = "an input has its own chunk sizes")]
mod generate;
#[path = "../../ctrlmesh-wire/tests/filter/messages.rs"]
mod messages;
#[path = "../../ctrlmesh-wire/tests/filter/reference.rs"]
mod reference;
#[path = "../../ctrlmesh-wire/tests/filter/reply.rs"]
mod reply;
#[path = "../../ctrlmesh-wire/tests/filter/write.rs"]
#[expect(dead_code, reason = "only the tests compare spellings")]
mod write;

use fastrand::Rng;
pub use maps::{cbor, json};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// Makes random changes to an input.
pub struct Mutator {
    rng: Rng,
    libfuzzer: fn(&mut [u8], usize, usize) -> usize,
}

impl Mutator {
    /// Takes libFuzzer's seed and its own mutator.
    pub fn new(seed: u32, libfuzzer: fn(&mut [u8], usize, usize) -> usize) -> Self {
        Self { rng: Rng::with_seed(seed.into()), libfuzzer }
    }

    /// `bytes` with one change of libFuzzer's, which knows the dictionary and what the code compared them to.
    fn raw(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut buffer = [bytes, &[0; 256]].concat();
        let room = buffer.len();
        let length = (self.libfuzzer)(&mut buffer, bytes.len(), room);
        buffer.truncate(length);
        buffer
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    /// A value from a generator of the property tests.
    fn sample<S: Strategy>(&mut self, strategy: S) -> S::Value {
        let rng = TestRng::from_seed(RngAlgorithm::XorShift, &self.rng.u128(..).to_le_bytes());
        strategy.new_tree(&mut TestRunner::new_with_rng(Config::default(), rng)).unwrap().current()
    }
}

/// Makes a libFuzzer program of a module.
#[macro_export]
macro_rules! target {
    ($module:ident) => {
        libfuzzer_sys::fuzz_target!(|input: &[u8]| {
            $crate::$module::check(input);
        });

        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
            let mutator = &mut $crate::Mutator::new(seed, libfuzzer_sys::fuzzer_mutate);
            let next = $crate::$module::mutate(&data[..size], mutator);
            let size = next.len().min(max_size);
            data[..size].copy_from_slice(&next[..size]);
            size
        });
    };
}
