//! What `cargo xtask bench` runs in the sandbox, built for release. Each measure is a module.

mod big_list;
mod enrolment;
mod idle;
mod subject;
mod wire;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread::available_parallelism;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

const MIB: f64 = (1 << 20) as f64;

/// Measures the agent, and fails if a result is wrong or a figure is past its bound.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// The measures to take [default: all]
    measures: Vec<Measure>,
    /// An empty directory on a disk, for the agents' state. It is removed at the end
    #[arg(long, hide = true)]
    disk: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Measure {
    /// Resident memory with a shard and nothing to do
    Idle,
    /// Peak memory and CPU while filtering a 1 GiB list from the apiserver
    BigList,
    /// The same for 1 GiB of Pods, captured from the apiserver and replayed
    BigListReplayed,
    /// Node mode: the time to enrol a pod, the memory of an idle one, and what 1,000 leave behind
    Enrolment,
}

#[tokio::main]
async fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = run(&options).await;
    // The agent's uid owns what is in there, so the user who runs xtask could not remove it.
    match outcome.and(fs::remove_dir_all(&options.disk).context("cannot remove the agents' state")) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(options: &Options) -> Result<()> {
    println!("{}", machine()?);
    let chosen = if options.measures.is_empty() { Measure::value_variants() } else { &options.measures };
    for measure in chosen {
        println!();
        match measure {
            Measure::Idle => idle::run(&options.disk).await?,
            Measure::BigList => big_list::from_apiserver(&options.disk).await?,
            Measure::BigListReplayed => big_list::replayed(&options.disk).await?,
            Measure::Enrolment => enrolment::run(&options.disk).await?,
        }
    }
    Ok(())
}

fn machine() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let load = fs::read_to_string("/proc/loadavg")?;
    let load = load.split(' ').next().unwrap_or_default();
    Ok(format!("{} cores of {model}, Linux {}, load {load}", available_parallelism()?, kernel.trim()))
}
