//! `ctrlmesh log-level`: shows or changes what an agent logs about one pod.

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgGroup, Args};
use ctrlmesh_api::resource::GoDuration;
use ctrlmesh_pod::installation::LOG_LEVEL_PATH;
use serde::{Deserialize, Serialize};

use crate::agent::AgentArgs;
use crate::output::{self, OutputFormat, sanitize};

/// Show what an agent logs about a pod, or have it log more for a while
#[derive(Args)]
#[command(group = ArgGroup::new("change").multiple(true), after_help = "\
A change replaces the last one. It ends when its time is up or the agent restarts, and cannot take anything out of the
log that the agent was started with. This needs the right to port-forward.

Examples:
  ctrlmesh log-level db-operator-0 -n operators
  ctrlmesh log-level db-operator-0 --set debug
  ctrlmesh log-level db-operator-0 --access-log --for 1h
  ctrlmesh log-level db-operator-0 --reset")]
pub struct LogLevelCommand {
    /// The new level; debug logs each refusal
    #[arg(long, group = "change", value_name = "LEVEL", value_parser = ["error", "warn", "info", "debug"])]
    set: Option<String>,
    /// Log every request
    #[arg(long, group = "change")]
    access_log: bool,
    /// How long the change lasts, up to 24h
    #[arg(long = "for", requires = "change", value_name = "DURATION", default_value = "15m")]
    duration: GoDuration,
    /// End a change now
    #[arg(long, conflicts_with = "change")]
    reset: bool,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    #[command(flatten)]
    agent: AgentArgs,
}

/// The agent's answer.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogSettings {
    level: String,
    access_log: bool,
    seconds_left: Option<u64>,
}

impl LogLevelCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let endpoint = self.agent.endpoint().await?;
        let now: LogSettings = if self.set.is_some() || self.access_log || self.reset {
            let level = self.set.map(|level| format!("&level={level}")).unwrap_or_default();
            let (millis, access_log) = (self.duration.get().as_millis(), self.access_log);
            let path = format!("{LOG_LEVEL_PATH}?for={millis}ms&accessLog={access_log}{level}");
            endpoint.change("log level", &path).await?
        } else {
            endpoint.read("log level", LOG_LEVEL_PATH).await?
        };
        if self.output == OutputFormat::Json {
            return output::print_json(&now).map(|()| ExitCode::SUCCESS);
        }
        let access_log = if now.access_log { "on" } else { "off" };
        let left = now.seconds_left.map(|seconds| format!(", for {seconds}s more")).unwrap_or_default();
        output::print(&format!("level {}, access log {access_log}{left}\n", sanitize(&now.level)))?;
        Ok(ExitCode::SUCCESS)
    }
}
