//! `cargo xtask bench`: builds for release, and runs `tests/bench` in the sandbox.

use std::process::Command;

use anyhow::Result;

use crate::build::Build;
use crate::paths;
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
pub struct Options {
    /// Any of idle, big-list, big-list-replayed and enrolment [default: all]
    measures: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let build = Build::only(&["--release", "--bin=ctrlmesh-agent", "--bin=ctrlmesh-init", "--bench=bench"])?;
    // Unlike /tmp, the cache is almost always on a disk.
    let disk = tempfile::Builder::new().prefix("bench-").tempdir_in(paths::cache()?)?;
    Sandbox::new(&build)?
        .run(Command::new(build.test("bench")?).arg("--disk").arg(disk.path()).args(&options.measures))
}
