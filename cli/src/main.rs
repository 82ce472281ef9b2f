//! `ctrlmesh`: what a person types. Each subcommand has a module of its own.

mod check;
mod completions;
mod crds;
mod explain;
mod files;
mod inject;
mod output;
mod rbac;
mod table;
mod top;
mod values;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Shards, canaries and guards Kubernetes operators, with no change to the operator.
#[derive(Parser)]
#[command(
    name = "ctrlmesh",
    version,
    after_help = "\
Examples:
  ctrlmesh check policy.yaml
  ctrlmesh explain -f policy.yaml delete pods -n shop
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
    Top(top::Top),
    Inject(inject::Inject),
    Rbac(rbac::Rbac),
    Crds(crds::Crds),
    Completions(completions::Completions),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Check(command) => command.run(),
        Command::Explain(command) => command.run(),
        Command::Top(command) => command.run(),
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
