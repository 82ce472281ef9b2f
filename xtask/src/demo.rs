//! `cargo xtask demo`: runs `tests/src/bin/demo` in the sandbox.

use std::process::Command;

use anyhow::Result;

use crate::build::{BuildOutput, TEST_FEATURES};
use crate::progress;
use crate::sandbox::TestSandbox;

#[derive(clap::Args)]
pub struct Options {
    /// Leave it running until Ctrl-C, and print how to open a shell in a pod
    #[arg(long)]
    keep: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let sandbox = TestSandbox::new(&BuildOutput::run(&[TEST_FEATURES])?)?;
    progress::step("Running", "the demo in private namespaces");
    sandbox.run(Command::new("demo").args(options.keep.then_some("--keep")))
}
