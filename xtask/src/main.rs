//! Development tasks. People and CI run the same commands: `cargo xtask --help`.

mod command;
mod paths;
mod progress;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::command::Run;

/// Builds, tests and shows ctrlmesh.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every check and test, as CI does
    Test,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test => test(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn test() -> Result<()> {
    let version = command::cargo().arg("--version").read()?;
    progress::step("Testing", format!("with {version} and the tools in {}", paths::cache()?.display()));
    command::cargo().args(["test", "--workspace"]).run()
}
