//! What `cargo xtask bench` runs in the sandbox, built for release. Each measure is a module.

mod big_list;
mod bursts;
mod enrolment;
mod figures;
mod handover;
mod idle;
mod large_shards;
mod measured_pod;
mod objects;
mod operator;
mod peers;
mod plan;
mod policy;
mod populate;
mod replay;
mod scaling;
mod sharded_pods;
mod source_filter;
mod uncovered;
mod wire;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread::available_parallelism;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

/// Measures the agent, and fails if a result is wrong or a figure is past its bound.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// The measures to take [default: all]
    measures: Vec<Benchmark>,
    /// How often `peers` repeats each load; `bursts` does so up to three times
    #[arg(long, default_value_t = 7)]
    rounds: usize,
    /// How many objects `operator` has to sync
    #[arg(long, default_value_t = 50_000)]
    objects: usize,
    /// The numbers of namespaces that `source-filter` tries
    #[arg(long, value_delimiter = ',', default_value = "250,1000,10000")]
    namespaces: Vec<usize>,
    /// An empty directory on a disk, for the agents' state. It is removed at the end
    #[arg(long, hide = true)]
    disk: PathBuf,
    /// The file to draw the comparison with the peers in
    #[arg(long, hide = true)]
    chart: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// CPU, latency and throughput beside HAProxy and nginx
    Peers,
    /// Anonymous memory with nothing to do, and for each of 10,000 idle watches
    Idle,
    /// CPU with ten times the objects, namespaces or rules
    Scaling,
    /// The manager's and an agent's CPU for an edit to a large root, and how long others wait meanwhile
    LargeShards,
    /// CPU for the requests that a rule on deletes and creates does not cover, with and without that rule
    Uncovered,
    /// CPU and delays under many CircuitBreakers, slow dials and a broken watch, each at two sizes
    Bursts,
    /// Peak memory while filtering a 1 GiB list from the apiserver
    BigList,
    /// The same for 1 GiB of Pods, captured from the apiserver and replayed
    BigListReplayed,
    /// Node mode: the time to enrol a pod, the memory of an idle one, and what 1,000 leave behind
    Enrolment,
    /// The example operator's reconciles a second, memory and time to sync in 1 to 8 shards, and the apiserver's CPU
    Operator,
    /// The apiserver's CPU for a shard's lists and watches, with and without excluding namespaces by name
    SourceFilter,
    /// For how long a namespace that changes shard has no writer, on a real node
    Handover,
    /// The time and the agent's memory for a plan of 10,000 objects that all change
    Plan,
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
    let chosen = if options.measures.is_empty() { Benchmark::value_variants() } else { &options.measures };
    let mut targets = figures::MissedTargets::default();
    for measure in chosen {
        println!();
        match measure {
            Benchmark::Peers => {
                peers::run(&options.disk, &options.chart, options.rounds, &mut targets).await?
            }
            Benchmark::Idle => idle::run(&options.disk, &mut targets).await?,
            Benchmark::Scaling => scaling::run(&options.disk, &mut targets).await?,
            Benchmark::LargeShards => large_shards::run(&mut targets).await?,
            Benchmark::Uncovered => uncovered::run(&options.disk, &mut targets).await?,
            Benchmark::Bursts => Box::pin(bursts::run(&options.disk, options.rounds, &mut targets)).await?,
            Benchmark::BigList => big_list::from_apiserver(&options.disk).await?,
            Benchmark::BigListReplayed => big_list::replayed(&options.disk).await?,
            Benchmark::Enrolment => enrolment::run(&options.disk).await?,
            Benchmark::Operator => operator::run(options.objects, &mut targets).await?,
            Benchmark::SourceFilter => source_filter::run(&options.namespaces, &mut targets).await?,
            Benchmark::Plan => plan::run(&mut targets).await?,
            Benchmark::Handover => handover::run(&mut targets).await?,
        }
    }
    targets.verdict()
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
