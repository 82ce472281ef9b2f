//! Builds the workspace and finds what came out.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command::{CommandExt, cargo};

/// The test target that CI runs.
pub const TESTS: &str = "e2e";
/// The test target of the long scenarios, which only run by name.
pub const SCENARIOS: &str = "scenarios";
/// The features that dev-dependencies add. A debug build that has no test in it asks for them too, or else tokio and
/// all that is above it would be compiled a second time.
pub const TEST_FEATURES: &str = "--features=tokio/test-util";

/// The executables of one `cargo build`.
pub struct BuildOutput {
    /// The binaries.
    pub programs: Vec<PathBuf>,
    tests: Vec<(String, PathBuf)>,
}

impl BuildOutput {
    /// Builds every binary, with more arguments for Cargo: `--release`, or `--test NAME`.
    pub fn run(arguments: &[&str]) -> Result<Self> {
        Self::only(&[&["--bins"], arguments].concat())
    }

    /// Builds only the targets that `arguments` name, and the binaries of a package whose test or bench is named.
    pub fn only(arguments: &[&str]) -> Result<Self> {
        let mut cargo = cargo();
        cargo.args(["build", "--workspace", "--message-format=json-render-diagnostics"]);
        let messages = cargo.args(arguments).stderr(Stdio::inherit()).read()?;
        let mut build = Self { programs: Vec::new(), tests: Vec::new() };
        for message in messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            match (message["target"]["name"].as_str(), message["executable"].as_str()) {
                (Some(name), Some(path)) if message["profile"]["test"] == true => {
                    build.tests.push((name.to_owned(), path.into()));
                }
                (_, Some(path)) => build.programs.push(path.into()),
                _ => {}
            }
        }
        Ok(build)
    }

    /// The executable of the test target `name`.
    pub fn test(&self, name: &str) -> Result<&Path> {
        let test = self.tests.iter().find(|(built, _)| built == name);
        Ok(&test.with_context(|| format!("Cargo built no test target {name}"))?.1)
    }
}

/// A library, binary, test or bench of the workspace.
pub struct CargoTarget {
    pub name: String,
    /// `lib`, `bin`, `test` and so on.
    pub kind: String,
    /// The target's `lib.rs`, `main.rs` or the like.
    pub root: PathBuf,
}

/// The targets of every package in the workspace.
pub fn targets() -> Result<Vec<CargoTarget>> {
    let metadata = metadata()?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let targets = packages.filter_map(|package| package["targets"].as_array()).flatten();
    let read = |target: &Value| {
        Some(CargoTarget {
            name: target["name"].as_str()?.to_owned(),
            kind: target["kind"][0].as_str()?.to_owned(),
            root: target["src_path"].as_str()?.into(),
        })
    };
    targets.map(|target| read(target).context("Cargo described a target in an unknown way")).collect()
}

/// The directory that Cargo builds in.
pub fn target_directory() -> Result<PathBuf> {
    Ok(metadata()?["target_directory"].as_str().context("no target directory")?.into())
}

fn metadata() -> Result<Value> {
    Ok(serde_json::from_str(&cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?)?)
}
