//! `ctrlmesh top`: fetches an agent's activity again and again.

mod endpoint;
mod view;

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use ctrlmesh_api::resource::GoDuration;
use ctrlmesh_pod::installation::ADMIN_PORT;

use self::endpoint::AgentEndpoint;
use crate::cluster::ConnectionArgs;
use crate::output::{self, OutputFormat};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// Show an agent's requests, refusals and hottest objects, live
#[derive(Args)]
#[command(after_help = "\
The agent names objects only to callers on its pod's loopback, so this needs the right to port-forward.

Examples:
  ctrlmesh top db-operator-0 -n operators
  kubectl exec -it db-operator-0 -c ctrlmesh-proxy -- ctrlmesh top
  ctrlmesh top db-operator-0 --once -o json")]
pub struct TopCommand {
    /// The pod [default: the one that this runs in]
    #[arg(value_parser = endpoint::pod)]
    pod: Option<String>,
    /// Without POD: the agent's admin port
    #[arg(long, conflicts_with = "pod", value_name = "ADDRESS", default_value_t = (Ipv4Addr::LOCALHOST, ADMIN_PORT).into())]
    agent: SocketAddr,
    /// The time between updates, over which rates are taken
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    interval: GoDuration,
    /// Print once and exit, with rates since the agent started; the default unless the output is a terminal
    #[arg(long)]
    once: bool,
    /// Output format; json implies --once
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl TopCommand {
    pub async fn run(self) -> Result<ExitCode> {
        ensure!(!self.interval.get().is_zero(), "--interval must be more than 0");
        let endpoint = match &self.pod {
            Some(pod) => AgentEndpoint::pod(&self.connection, pod).await?,
            None => AgentEndpoint::Address(self.agent),
        };
        self.show(&endpoint).await?;
        Ok(ExitCode::SUCCESS)
    }

    async fn show(&self, endpoint: &AgentEndpoint) -> Result<()> {
        let mut now = endpoint.read().await?;
        if self.output == OutputFormat::Json {
            return output::print_json(&now);
        }
        if self.once || !std::io::stdout().is_terminal() {
            return output::print(&view::render(&now, None));
        }
        let mut before = None;
        loop {
            // This bypasses `output`, which under NO_COLOR would strip the escape sequence along with the colours.
            std::io::Write::write_all(&mut std::io::stdout(), CLEAR_SCREEN.as_bytes())?;
            output::print(&view::render(&now, before.as_ref()))?;
            tokio::time::sleep(self.interval.get()).await;
            before = Some(std::mem::replace(&mut now, endpoint.read().await?));
        }
    }
}
