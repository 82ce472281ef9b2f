//! The `ctrlmesh` command line. Each subcommand has a module of its own, which reads files or the cluster and prints.
//!
//! What the commands say is decided in `ctrlmesh-inspect`. To add a command, add its module, a variant of `CliSubcommand`
//! and an arm in `main`.

mod adopt;
mod agent;
mod breaker;
mod check;
mod cluster;
mod completions;
mod confirmation;
mod crds;
mod doctor;
mod dump;
mod explain;
mod files;
mod inject;
mod log_level;
mod output;
mod pause;
mod plan;
mod rbac;
mod reference;
mod rollout;
mod shards;
mod status;
mod table;
mod top;
mod values;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// Shards, canaries and guards Kubernetes operators, with no change to the operator.
#[derive(Parser)]
#[command(
    name = "ctrlmesh",
    version,
    args_override_self = true,
    after_help = "\
Examples:
  ctrlmesh plan deployment/db-operator -n operators --image example.com/db-operator:2.0
  ctrlmesh adopt deployment/db-operator -n operators
  ctrlmesh check policy.yaml
  ctrlmesh explain -f policy.yaml delete pods -n shop
  ctrlmesh status -n operators
  ctrlmesh doctor -n operators
  ctrlmesh crds | kubectl apply -f -

`ctrlmesh COMMAND --help` has more for each command."
)]
struct Cli {
    #[command(subcommand)]
    command: CliSubcommand,
}

#[derive(Subcommand)]
enum CliSubcommand {
    Plan(plan::PlanCommand),
    Adopt(adopt::AdoptCommand),
    Check(check::CheckCommand),
    Explain(explain::ExplainCommand),
    Status(status::StatusCommand),
    Shards(shards::ShardsCommand),
    Doctor(doctor::DoctorCommand),
    Top(top::TopCommand),
    Dump(dump::DumpCommand),
    LogLevel(log_level::LogLevelCommand),
    Pause(pause::PauseCommand),
    Resume(pause::ResumeCommand),
    Breaker(breaker::BreakerCommand),
    Rollout(rollout::RolloutCommand),
    Inject(inject::InjectCommand),
    Rbac(rbac::RbacCommand),
    Crds(crds::CrdsCommand),
    Reference(reference::ReferenceCommand),
    Completions(completions::CompletionsCommand),
}

fn main() -> ExitCode {
    #[expect(unsafe_code, reason = "it edits the environment")]
    // SAFETY: no other thread has been started.
    unsafe {
        cluster::hide_no_proxy();
    }
    let outcome = match Cli::parse_from(cluster::flags_last(std::env::args_os().collect())).command {
        CliSubcommand::Plan(command) => block_on(command.run()),
        CliSubcommand::Adopt(command) => block_on(command.run()),
        CliSubcommand::Check(command) => command.run(),
        CliSubcommand::Explain(command) => command.run(),
        CliSubcommand::Status(command) => block_on(command.run()),
        CliSubcommand::Shards(command) => block_on(command.run()),
        CliSubcommand::Doctor(command) => block_on(command.run()),
        CliSubcommand::Top(command) => block_on(command.run()),
        CliSubcommand::Dump(command) => block_on(command.run()),
        CliSubcommand::LogLevel(command) => block_on(command.run()),
        CliSubcommand::Pause(command) => block_on(command.run()),
        CliSubcommand::Resume(command) => block_on(command.run()),
        CliSubcommand::Breaker(command) => block_on(command.run()),
        CliSubcommand::Rollout(command) => block_on(command.run()),
        CliSubcommand::Reference(command) => command.run(),
        CliSubcommand::Inject(command) => command.run(),
        CliSubcommand::Rbac(command) => command.run(),
        CliSubcommand::Crds(command) => command.run(),
        CliSubcommand::Completions(command) => command.run(Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        output::print_error(&error);
        ExitCode::FAILURE
    })
}

/// Runs a command that waits for the network.
fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
