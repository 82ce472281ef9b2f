//! Compares the stream filter with "decode, filter, encode", using decoders that share no code with it.
//!
//! The fuzz targets are built from `generate`, `messages`, `reference`, `reply` and `write` too.
#![cfg(test)]

mod bad_input;
mod cases;
mod details;
mod generate;
mod maps;
mod messages;
mod protobuf;
mod reference;
mod reply;
mod websocket;
mod write;

use proptest::test_runner::{Config, RngSeed};

use self::reply::{CBOR, JSON, PROTOBUF, Reply, YAML, callback, chunks};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x5eed), failure_persistence: None, ..Config::default() }
}
