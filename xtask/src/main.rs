//! Development tasks. People and CI run the same commands: `cargo xtask --help`.

mod bench;
mod build;
mod clients;
mod command;
mod demo;
mod deny;
mod e2e;
mod ebpf;
mod fuzz;
mod image;
mod imports;
mod needs;
mod package;
mod paths;
mod previous_release;
mod progress;
mod sandbox;
mod test;
mod tools;

use std::process::ExitCode;

use clap::Parser;

/// Builds, tests and shows ctrlmesh.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed eBPF object from its source
    BuildEbpf {
        /// Change nothing; fail if the object does not match its source
        #[arg(long)]
        check: bool,
    },
    /// Show sharding, leader locks and a breaker on a real apiserver
    Demo(demo::Options),
    /// Run every check and test, as CI does
    Test,
    /// Check the dependencies' licences, sources and duplicate versions
    Deny,
    /// Check that no module imports in a cycle
    Imports,
    /// Run end-to-end tests, or a long scenario, by name
    E2e(e2e::Options),
    /// Fuzz the parsers against reference decoders
    Fuzz(fuzz::Options),
    /// Measure the release agent's memory and CPU
    Bench(bench::Options),
    /// Build an image from its Dockerfile, and print the path of its archive
    Image(image::Options),
    /// Pack the image's binaries for a release, and run them outside the checkout
    Package(package::Options),
    /// Install from the release's archive and with `cargo install --git`, and have each shard and guard a pod
    CheckInstall,
    #[command(hide = true)]
    Sandbox(sandbox::SandboxArgs),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo(options) => demo::run(&options),
        Task::BuildEbpf { check: false } => ebpf::build(),
        Task::BuildEbpf { check: true } => ebpf::check(),
        Task::Test => test::run(),
        Task::Deny => deny::check(),
        Task::Imports => imports::check(),
        Task::E2e(options) => e2e::run(&options),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Image(options) => image::run(&options),
        Task::Package(options) => package::run(&options),
        Task::CheckInstall => package::check_install(),
        Task::Sandbox(args) => sandbox::run_subcommand(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.downcast_ref::<sandbox::FailedExit>().map_or_else(
            || {
                eprintln!("error: {error:#}");
                ExitCode::FAILURE
            },
            sandbox::FailedExit::code,
        ),
    }
}
