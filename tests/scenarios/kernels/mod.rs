//! The redirect tests pass on older kernels, with either version of cgroups alone.
//!
//! Needs: guests

mod guest;

use anyhow::ensure;
use ctrlmesh_tests::{Result, RunCommand};
use tokio::process::Command;

/// The tests that need eBPF, besides each `::ebpf`. Any other must pass with cgroup v1.
const NEED_EBPF: &[&str] = &[
    "::ebpf::",
    "::discovery::",
    "::rivals::",
    "a_bad_flag_is_named",
    "a_containers_memlock_limit",
    "an_uninstall_that_cannot_detach",
    "another_network_namespace_in_the_same_cgroup",
    "the_kernel_programs_log",
    "the_programs_vanish",
];

#[tokio::test]
async fn linux_5_10_with_cgroup_v2() -> Result<()> {
    pass_on("5.10", "v2").await
}

#[tokio::test]
async fn linux_5_10_with_cgroup_v1() -> Result<()> {
    pass_on("5.10", "v1").await
}

#[tokio::test]
async fn linux_6_1_with_cgroup_v2() -> Result<()> {
    pass_on("6.1", "v2").await
}

#[tokio::test]
async fn linux_6_1_with_cgroup_v1() -> Result<()> {
    pass_on("6.1", "v1").await
}

async fn pass_on(series: &str, cgroups: &str) -> Result<()> {
    let tests = tests_for(cgroups).await?;
    let console = guest::run(series, cgroups, &tests).await?;

    let mounted = if cgroups == "v2" { "with cgroup2" } else { "with cgroup" };
    let is_as_meant =
        |line: &str| line.contains(&format!("guest: Linux {series}.")) && line.ends_with(mounted);
    ensure!(console.lines().any(is_as_meant), "the guest is not Linux {series} {mounted} alone");
    let verdict = format!("test result: ok. {} passed;", tests.len());
    ensure!(!tests.is_empty() && console.contains(&verdict), "the console lacks {verdict:?}");
    Ok(())
}

/// Each kernel runs every test once: with cgroup v2 if it needs eBPF, and else with v1, where `auto` falls back.
/// Those of the choice between backends run with both.
async fn tests_for(cgroups: &str) -> Result<Vec<String>> {
    let listing =
        Command::new(std::env::var("CTRLMESH_GUEST_TESTS")?).args(["--list", "install::"]).run().await?;
    let needs_ebpf = |test: &str| NEED_EBPF.iter().any(|part| format!("{test}::").contains(part));
    let runs = |test: &&str| match cgroups {
        "v2" => needs_ebpf(test) || test.contains("::fallback::"),
        _ => !needs_ebpf(test),
    };
    Ok(listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .filter(runs)
        .map(str::to_owned)
        .collect())
}
