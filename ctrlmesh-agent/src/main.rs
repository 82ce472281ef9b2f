//! The data path: terminates a pod's TLS, applies its policy, and forwards to the apiserver.
//!
//! [`inbound`] accepts connections, [`pipeline`] decides on each request, and [`upstream`] sends it
//! on. They meet in a [`pod::Pod`], which [`sidecar`] puts together for one pod and [`node`] for many.
//! A pod that asks for it also has its [`webhook`], its other [`clusters`] and its [`egress`] brought there.

mod admin;
mod body;
mod breakers;
mod budget;
mod call;
mod cluster_health;
mod clusters;
mod descriptors;
mod drain;
mod egress;
mod exclusion;
mod file_poller;
mod handover;
mod heap;
mod http_limits;
mod inbound;
mod kube;
mod leadership;
mod logging;
mod metrics;
mod node;
mod options;
mod pipeline;
mod plan_recorder;
mod pod;
mod policy;
mod policy_source;
mod serve;
mod shown_objects;
mod sidecar;
mod socket;
mod spool_space;
mod state;
mod stuck;
#[cfg(test)]
mod testing;
mod tls;
mod upload;
mod upstream;
mod volume_copies;
mod wait;
mod webhook;
mod when_woken;

use std::process::ExitCode;

use anyhow::Context;

use crate::options::{AgentCommand, AgentOptions};

fn main() -> ExitCode {
    heap::use_one_arena();
    let options = AgentOptions::from_command_line();
    logging::init(options.log_level, options.log_format, options.access_log);
    match run(options.mode) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ctrlmesh-agent: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(mode: AgentCommand) -> anyhow::Result<()> {
    // One thread outruns an apiserver, and spares every request the hand-offs between threads.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .thread_keep_alive(heap::THREAD_KEEP_ALIVE)
        .enable_all()
        .build();
    let runtime = runtime.context("cannot start the runtime")?;
    if !matches!(mode, AgentCommand::Wait) {
        descriptors::raise_limit().context("cannot raise the limit on open files")?;
        runtime.spawn(heap::trim_periodically());
    }
    match mode {
        AgentCommand::Sidecar(options) => runtime.block_on(sidecar::run(options)),
        AgentCommand::Node(options) => runtime.block_on(node::run(options)),
        AgentCommand::Wait => runtime.block_on(wait::until_ready()),
    }
}
