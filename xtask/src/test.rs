//! `cargo xtask test`: everything that CI checks, quickest first.

use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{CommandExt, as_root, cargo};
use crate::tools::system;
use crate::{build, clients, deny, e2e, ebpf, imports, paths, progress};

type CheckFn = fn() -> Result<()>;

/// A new language's linter, or any other check, is one more line here.
const CHECKS: &[(&str, CheckFn)] = &[
    ("the format of the Rust code", rustfmt),
    ("that no module imports in a cycle", imports::check),
    ("the dependencies' licences and versions", deny::check),
    ("the shell scripts", shellcheck),
    ("the Node client with tsc and oxlint", clients::node::lint),
    ("the Python client with ruff and mypy", clients::python::lint),
    ("the Java client with javac", clients::java::prepare),
    ("the Java operator with javac", clients::java::prepare_operator),
    ("the Rust code with clippy", clippy),
    ("the kernel programs", ebpf::check),
    ("the Go code with gofmt and go vet", clients::go::lint),
];

pub fn run() -> Result<()> {
    for (what, check) in CHECKS {
        progress::step("Checking", what);
        check()?;
    }
    progress::step("Testing", "the examples in the API docs");
    cargo().args(["test", "--workspace", "--doc"]).run()?;
    progress::step("Testing", "the units, the command lines and the demo");
    // The demo's tests run it as a background job, where sudo could not ask for a password.
    as_root("true")?.run()?;
    cargo().args(["test", "--workspace", "--lib", "--bins"]).args(integration_tests()?).run()?;
    progress::step("Testing", "end to end");
    e2e::run_matching(build::TESTS, "", &[])?;
    progress::step("Testing", "the data path in node mode");
    e2e::run_matching(build::TESTS, e2e::NODE_DATA_PATH, &[])?;
    progress::step("Testing", "the getting-started guide, on a real node");
    e2e::run_matching(build::SCENARIOS, "getting_started", &[])?;
    progress::step("Testing", "plans, on a real node");
    e2e::run_matching(build::SCENARIOS, "plan::example::each_version", &[])
}

fn rustfmt() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run().context("run `cargo fmt --all`")
}

fn clippy() -> Result<()> {
    cargo().args(["clippy", "--workspace", "--all-targets", "--locked", "--", "-D", "warnings"]).run()
}

fn shellcheck() -> Result<()> {
    let mut git = Command::new(system::require("git", "git")?);
    git.current_dir(paths::workspace()).args(["ls-files", "--cached", "--others", "--exclude-standard"]);
    let scripts = git.args(["*.sh", ".ci/run"]).read()?;
    let mut shellcheck = Command::new(system::require("shellcheck", "shellcheck")?);
    shellcheck.current_dir(paths::workspace()).args(scripts.lines()).run()
}

/// `--test=NAME` for each test target that runs outside the sandbox. Cargo has no flag for "all but these".
fn integration_tests() -> Result<Vec<String>> {
    let tests = build::targets()?.into_iter().filter(|it| it.kind == "test").map(|it| it.name);
    Ok(tests
        .filter(|name| ![build::TESTS, build::SCENARIOS].contains(&name.as_str()))
        .map(|name| format!("--test={name}"))
        .collect())
}
