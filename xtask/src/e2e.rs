//! `cargo xtask e2e NAME`: runs end-to-end tests, or a scenario, in the sandbox.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use anyhow::{Result, ensure};

use crate::build::{BuildOutput, SCENARIOS, TESTS};
use crate::command::CommandExt;
use crate::sandbox::TestSandbox;
use crate::{clients, needs, paths, progress};

/// Parts of the names of the tests that need streaming lists or CBOR.
const RECENT_FEATURES: [&str; 3] = ["streaming_list", "streams_its_list", "in_cbor"];

/// The name under which [`DATA_PATH`] runs with a node's agent in place of each sidecar.
pub const NODE_DATA_PATH: &str = "node_data_path";
/// The modules of [`TESTS`] that hold for both modes.
const DATA_PATH: &[&str] = &[
    "bounded",
    "breakers",
    "classifier",
    "fail_closed",
    "fault_injection",
    "identity",
    "leader_lock",
    "list_forms",
    "narrowing",
    "outages",
    "ownership",
    "policy_reload",
    "seeing",
    "sessions",
    "sharding",
    "short_cut",
    "stock_clients",
    "transparency",
    "watches",
];

#[derive(clap::Args)]
pub struct Options {
    /// A scenario, or any part of a test's path; without it, the names are listed
    name: Option<String>,
    /// For the test runner, such as --nocapture
    #[arg(last = true)]
    runner_arguments: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let Some(name) = options.name.as_ref().map(|name| name.replace('-', "_")) else {
        return print_names();
    };
    let module = name.split("::").next().unwrap_or_default();
    let scenario = paths::workspace().join("tests").join(SCENARIOS).join(module);
    let is_scenario = !module.is_empty() && (scenario.with_extension("rs").exists() || scenario.is_dir());
    if module == clients::SCENARIO {
        clients::prepare_scenario()?;
    }
    run_matching(if is_scenario { SCENARIOS } else { TESTS }, &name, &options.runner_arguments)
}

/// Runs the tests of `target` whose path contains `filter`.
pub fn run_matching(target: &str, filter: &str, runner_arguments: &[String]) -> Result<()> {
    let mut build = BuildOutput::run(&["--test", target])?;
    build.programs.extend(clients::go::build()?);
    let executable = build.test(target)?;
    let in_node_mode = filter == NODE_DATA_PATH;
    let mut tests = list(executable, if in_node_mode { "" } else { filter })?;
    tests.retain(|test| !in_node_mode || test.split("::").next().is_some_and(|it| DATA_PATH.contains(&it)));
    if target == SCENARIOS {
        // Only this scenario's needs are met, and its name may be part of another's.
        tests.retain(|test| test.split("::").next() == filter.split("::").next());
    }
    if crate::tools::is_older_kubernetes()? {
        for test in tests.extract_if(.., |test| RECENT_FEATURES.iter().any(|feature| test.contains(feature)))
        {
            progress::step("Omitting", format!("{test}, whose feature an older Kubernetes lacks"));
        }
    }
    ensure!(!tests.is_empty(), "no test matches {filter:?}; `cargo xtask e2e` lists the names");
    let mut sandbox = TestSandbox::new(&build)?;
    if target == SCENARIOS {
        needs::provide(filter, &mut sandbox)?;
    }
    if in_node_mode {
        sandbox.env("CTRLMESH_MODE", "node");
    }
    run_in(sandbox, &build, target, &tests, runner_arguments)
}

/// Runs the end-to-end tests that each of `filters` matches, with `programs` in place of the checkout's own.
pub fn run_against(programs: Vec<PathBuf>, filters: &[&str]) -> Result<()> {
    let build = BuildOutput::run(&["--test", TESTS])?;
    let mut tests = Vec::new();
    for filter in filters {
        let matching = list(build.test(TESTS)?, filter)?;
        ensure!(!matching.is_empty(), "no test matches {filter:?}");
        tests.extend(matching);
    }
    let mut sandbox = TestSandbox::new(&build)?;
    sandbox.programs(programs);
    run_in(sandbox, &build, TESTS, &tests, &[])
}

fn run_in(
    mut sandbox: TestSandbox,
    build: &BuildOutput,
    target: &str,
    tests: &[String],
    runner_arguments: &[String],
) -> Result<()> {
    // Unoptimised, a long test's future is copied on the stack several times, and outgrows the usual 2 MiB.
    sandbox.env("RUST_MIN_STACK", (16 << 20).to_string());
    if env::var_os("RUST_TEST_THREADS").is_none() {
        sandbox.env("RUST_TEST_THREADS", threads().to_string());
    }
    progress::step("Running", format!("{} of tests/{target} in private namespaces", tests.len()));
    sandbox.run(Command::new(build.test(target)?).arg("--exact").args(tests).args(runner_arguments))
}

/// Tests mostly wait, so more of them than cores can run; but each may start an apiserver, which takes memory.
fn threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from).saturating_mul(2).min(8)
}

fn print_names() -> Result<()> {
    let build = BuildOutput::run(&["--test", TESTS, "--test", SCENARIOS])?;
    for (target, heading) in [(TESTS, "Tests (part of `cargo xtask test`)"), (SCENARIOS, "Long scenarios")] {
        let tests = list(build.test(target)?, "")?;
        let modules: BTreeSet<_> = tests.iter().filter_map(|test| test.split("::").next()).collect();
        println!("{heading}:");
        modules.iter().for_each(|module| println!("  {}", module.replace('_', "-")));
    }
    println!("  {}", NODE_DATA_PATH.replace('_', "-"));
    Ok(())
}

fn list(executable: &Path, filter: &str) -> Result<Vec<String>> {
    let listing = Command::new(executable).args(["--list", filter]).read()?;
    Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
}
