//! `ctrlmesh dump`: prints the policy that one agent holds.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use ctrlmesh_pod::installation::POLICY_PATH;
use serde_json::Value;

use crate::agent::AgentArgs;
use crate::output::{self, ManifestFormat};

/// Print the policy that a pod's agent really holds
#[derive(Args)]
#[command(after_help = "\
That can differ from what is in the cluster or the policy file, after a rejected edit or until a handover. The agent
tells it only to callers on its pod's loopback, so this needs the right to port-forward.

Examples:
  ctrlmesh dump db-operator-0 -n operators
  ctrlmesh dump db-operator-0 -o json | jq .shard")]
pub struct DumpCommand {
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: ManifestFormat,
    #[command(flatten)]
    agent: AgentArgs,
}

impl DumpCommand {
    pub async fn run(self) -> Result<ExitCode> {
        // It is not given a type, so that the fields of a newer agent are shown too.
        let policy: Value = self.agent.endpoint().await?.read("policy", POLICY_PATH).await?;
        match self.output {
            ManifestFormat::Json => output::print_json(&policy)?,
            ManifestFormat::Yaml => output::print(&serde_saphyr::to_string(&policy)?)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
