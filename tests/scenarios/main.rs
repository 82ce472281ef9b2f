//! Scenarios that take too long, or need too many tools, for CI. `cargo xtask e2e NAME` runs the module NAME.

mod clients;
mod image;
mod long_silence;
mod node;
