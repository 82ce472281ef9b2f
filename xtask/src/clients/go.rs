//! The client-go program, the example operator, and the fuzz targets' reference.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::toolchain::{LanguageToolchain, ToolchainDirs};
use crate::command::CommandExt;
use crate::tools::ToolVersion;
use crate::{paths, progress};

const GO: LanguageToolchain = LanguageToolchain {
    name: "Go",
    version: ("go", "version"),
    companions: &["gofmt"],
    oldest: ToolVersion(1, 24, 0),
    packages: &["go-nocgo=1.26"],
};

const CLIENT: &str = "tests/clients/go";
const OPERATOR: &str = "examples/operator";
const REFERENCE: &str = "fuzz/reference";
const MODULES: [&str; 3] = [CLIENT, OPERATOR, REFERENCE];

/// Builds the programs that the end-to-end tests find on their `PATH`.
pub fn build() -> Result<Vec<PathBuf>> {
    let toolchain = GO.obtain()?;
    progress::step("Building", "the Go programs (minutes the first time)");
    let programs = [
        ("client-go", CLIENT, ""),
        ("widget-operator-v1", OPERATOR, "-X main.version=v1"),
        ("widget-operator-v2", OPERATOR, "-X main.version=v2"),
    ];
    programs
        .into_iter()
        .map(|(name, module, link_flags)| compile(&toolchain, name, module, link_flags))
        .collect()
}

/// Builds the program that has Kubernetes' own decoders.
pub fn reference() -> Result<PathBuf> {
    compile(&GO.obtain()?, "reference", REFERENCE, "")
}

fn compile(toolchain: &ToolchainDirs, name: &str, module: &str, link_flags: &str) -> Result<PathBuf> {
    let program = paths::workspace().join("target/go").join(name);
    let link_flags = format!("-ldflags=-s -w {link_flags}");
    go(toolchain, module, "build")?.arg(link_flags).arg("-o").arg(&program).read()?;
    Ok(program)
}

/// What `go env` says of `name`.
pub fn setting(name: &str) -> Result<String> {
    GO.obtain()?.command("go", &paths::workspace())?.args(["env", name]).read()
}

pub fn lint() -> Result<()> {
    let toolchain = GO.obtain()?;
    let unformatted = toolchain.command("gofmt", &paths::workspace())?.arg("-l").args(MODULES).read()?;
    ensure!(unformatted.is_empty(), "run `gofmt -w` on:\n{unformatted}");
    check_versions_agree()?;
    MODULES.into_iter().try_for_each(|module| go(&toolchain, module, "vet")?.arg("./...").run())
}

/// Returns a `go` command with the settings of the operator's Dockerfile, so that every build and `go vet` share
/// compiled packages.
fn go(toolchain: &ToolchainDirs, module: &str, verb: &str) -> Result<Command> {
    let mut go = toolchain.command("go", &paths::workspace().join(module))?;
    go.env("CGO_ENABLED", "0").args([verb, "-trimpath", "-buildvcs=false"]);
    Ok(go)
}

fn check_versions_agree() -> Result<()> {
    let operator = requirements(OPERATOR)?;
    for (module, version) in requirements(CLIENT)? {
        let other = operator.get(&module).unwrap_or(&version);
        ensure!(
            *other == version,
            "{CLIENT} requires {module} {version}, and {OPERATOR} {other}; make them agree, or client-go is compiled twice"
        );
    }
    Ok(())
}

fn requirements(module: &str) -> Result<BTreeMap<String, String>> {
    let manifest = fs::read_to_string(paths::workspace().join(module).join("go.mod"))?;
    let requirement = |line: &str| {
        let mut words = line.strip_prefix('\t')?.split(' ').map(str::to_owned);
        Some((words.next()?, words.next()?))
    };
    Ok(manifest.lines().filter_map(requirement).collect())
}
