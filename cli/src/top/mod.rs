//! `ctrlmesh top`: fetches an agent's activity again and again.

mod view;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use ctrlmesh_api::resource::GoDuration;
use ctrlmesh_policy::activity::{self, AgentActivity};

use crate::agent::{AgentArgs, AgentEndpoint};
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
    agent: AgentArgs,
}

impl TopCommand {
    pub async fn run(self) -> Result<ExitCode> {
        ensure!(!self.interval.get().is_zero(), "--interval must be more than 0");
        self.show(&self.agent.endpoint().await?).await?;
        Ok(ExitCode::SUCCESS)
    }

    async fn show(&self, endpoint: &AgentEndpoint) -> Result<()> {
        let read = || endpoint.read::<AgentActivity>("activity", activity::PATH);
        let mut now = read().await?;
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
            before = Some(std::mem::replace(&mut now, read().await?));
        }
    }
}
