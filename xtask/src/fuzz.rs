//! `cargo xtask fuzz`: runs the targets in `fuzz/` with cargo-fuzz.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::command::{CommandExt, cargo};
use crate::tools::system;
use crate::{clients, paths, progress};

const CARGO_FUZZ_VERSION: &str = "0.13.2";
/// The parsers are safe Rust, so a sanitizer would find nothing. Without one, stable Rust will do.
const BUILD_FLAGS: [&str; 3] = ["--sanitizer=none", "--features=libfuzzer", "--codegen-units=64"];
/// An input that takes ten seconds is a finding too.
const RUN_FLAGS: [&str; 4] = ["-max_len=8192", "-timeout=10", "-dict=dictionary.txt", "-print_final_stats=1"];

#[derive(clap::Args)]
pub struct Options {
    /// One of fuzz/targets; without it, each in turn
    target: Option<String>,
    /// How long to run each target
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,
    /// Run only this input, such as a finding
    #[arg(long, requires = "target", conflicts_with = "minutes")]
    input: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut targets = targets()?;
    if let Some(target) = &options.target {
        ensure!(targets.contains(target), "there is no target {target}; use one of {}", targets.join(", "));
        targets = vec![target.clone()];
    }
    system::require("c++", "g++")?;
    let fuzzer = Fuzzer { cargo_fuzz: cargo_fuzz()?, reference: clients::go::reference()? };
    targets.iter().try_for_each(|target| match &options.input {
        Some(input) => fuzzer.command("run", target).arg(std::path::absolute(input)?).run(),
        None => fuzzer.fuzz(target, options.minutes),
    })
}

struct Fuzzer {
    cargo_fuzz: PathBuf,
    reference: PathBuf,
}

impl Fuzzer {
    fn command(&self, verb: &str, target: &str) -> Command {
        let mut command = Command::new(&self.cargo_fuzz);
        command.current_dir(directory()).env("CTRLMESH_REFERENCE", &self.reference);
        command.args([verb, "--fuzz-dir=.", target]).args(BUILD_FLAGS).arg("--target-dir").arg(output());
        command
    }

    fn fuzz(&self, target: &str, minutes: u32) -> Result<()> {
        self.command("build", target).run()?;
        let (corpus, log) = (output().join("corpus").join(target), output().join(format!("{target}.log")));
        fs::create_dir_all(&corpus)?;
        let mut command = self.command("run", target);
        command.arg(corpus).args(seeds(target)).arg("--").args(RUN_FLAGS);
        command.arg(format!("-max_total_time={}", u64::from(minutes) * 60)).stderr(File::create(&log)?);

        progress::step("Fuzzing", format!("{target} for {minutes} min; the log is {}", log.display()));
        let before = cpu_seconds()?;
        let status = command.status()?;
        let log = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        if !status.success() {
            let finding =
                log.lines().skip_while(|line| !line.contains("panicked") && !line.contains("ERROR"));
            finding.take(20).for_each(|line| eprintln!("{line}"));
            bail!(
                "{target} failed; `cargo xtask fuzz {target} --input fuzz/artifacts/{target}/FILE` repeats a finding"
            );
        }
        let inputs = log.lines().find_map(|line| line.strip_prefix("stat::number_of_executed_units: "));
        let inputs = inputs.context("libFuzzer did not say how many inputs it ran")?;
        progress::step(
            "Passed",
            format!("{inputs} inputs in {} s of the target's CPU time", cpu_seconds()? - before),
        );
        Ok(())
    }
}

/// Returns the CPU time of the child processes that have ended: `cutime` and `cstime`, which are in hundredths of a
/// second.
fn cpu_seconds() -> Result<u64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let times = stat.split(' ').skip(15).take(2).map(str::parse::<u64>);
    Ok(times.sum::<Result<u64, _>>()? / 100)
}

/// Directories of first inputs. A target that has none generates its own.
fn seeds(target: &str) -> impl Iterator<Item = PathBuf> {
    let policies = (target == "files").then(|| paths::workspace().join("examples/policies"));
    [directory().join("seeds").join(target)].into_iter().chain(policies).filter(|dir| dir.is_dir())
}

fn targets() -> Result<Vec<String>> {
    let name = |path: &Path| Some(path.file_stem()?.to_str()?.to_owned());
    let files = fs::read_dir(directory().join("targets"))?.flatten();
    let mut targets = Vec::from_iter(files.filter_map(|file| name(&file.path())));
    targets.sort();
    Ok(targets)
}

fn cargo_fuzz() -> Result<PathBuf> {
    let root = paths::cache()?.join(format!("cargo-fuzz-{CARGO_FUZZ_VERSION}"));
    let program = root.join("bin/cargo-fuzz");
    if !program.exists() {
        progress::step("Installing", format!("cargo-fuzz {CARGO_FUZZ_VERSION}"));
        let mut install = cargo();
        install.args(["install", "--quiet", "--debug", "--locked", "--root"]).arg(root);
        install.arg(format!("cargo-fuzz@{CARGO_FUZZ_VERSION}")).run()?;
    }
    Ok(program)
}

fn directory() -> PathBuf {
    paths::workspace().join("fuzz")
}

fn output() -> PathBuf {
    paths::workspace().join("target/fuzz")
}
