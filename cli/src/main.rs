//! The `ctrlmesh` command line. Each subcommand has a module of its own, which reads files or the cluster and prints.
//!
//! What the commands say is decided in `ctrlmesh-inspect`. To add a command, add its module, a variant of `Command`
//! and an arm in `main`.

mod breaker;
mod check;
mod cluster;
mod completions;
mod crds;
mod doctor;
mod explain;
mod files;
mod inject;
mod output;
mod pause;
mod rbac;
mod reference;
mod rollout;
mod shards;
mod status;
mod table;
mod top;
mod uptake;
mod values;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Shards, canaries and guards Kubernetes operators, with no change to the operator.
#[derive(Parser)]
#[command(
    name = "ctrlmesh",
    version,
    args_override_self = true,
    after_help = "\
Examples:
  ctrlmesh check policy.yaml
  ctrlmesh explain -f policy.yaml delete pods -n shop
  ctrlmesh status -n operators
  ctrlmesh doctor -n operators
  ctrlmesh crds | kubectl apply -f -

`ctrlmesh COMMAND --help` has more for each command."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Check),
    Explain(explain::Explain),
    Status(status::Status),
    Shards(shards::Shards),
    Doctor(doctor::Doctor),
    Top(top::Top),
    Pause(pause::Pause),
    Resume(pause::Resume),
    Breaker(breaker::Breaker),
    Rollout(rollout::Rollout),
    Inject(inject::Inject),
    Rbac(rbac::Rbac),
    Crds(crds::Crds),
    Reference(reference::Reference),
    Completions(completions::Completions),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse_from(cluster::flags_last(std::env::args_os().collect())).command {
        Command::Check(command) => command.run(),
        Command::Explain(command) => command.run(),
        Command::Status(command) => cluster::block_on(command.run()),
        Command::Shards(command) => cluster::block_on(command.run()),
        Command::Doctor(command) => cluster::block_on(command.run()),
        Command::Top(command) => cluster::block_on(command.run()),
        Command::Pause(command) => cluster::block_on(command.run()),
        Command::Resume(command) => cluster::block_on(command.run()),
        Command::Breaker(command) => cluster::block_on(command.run()),
        Command::Rollout(command) => cluster::block_on(command.run()),
        Command::Reference(command) => command.run(),
        Command::Inject(command) => command.run(),
        Command::Rbac(command) => command.run(),
        Command::Crds(command) => command.run(),
        Command::Completions(command) => command.run(),
    };
    outcome.unwrap_or_else(|error| {
        output::complain(&error);
        ExitCode::FAILURE
    })
}
