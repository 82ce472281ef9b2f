//! The command line.

use clap::{Parser, ValueEnum};
use ctrlmesh_api::installation::ADMIN_PORT;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Injects ctrlmesh into pods, plans shards and keeps status, in all namespaces.
///
/// It uses its pod's ServiceAccount, or KUBECONFIG.
#[derive(Debug, Parser)]
#[command(name = "ctrlmesh-manager", version)]
pub struct Options {
    /// The manager's own namespace, where its replicas elect a leader
    #[arg(long, env = "POD_NAMESPACE", value_parser = namespace)]
    pub namespace: String,
    /// Run only the controllers: inject no pod and validate no resource
    #[arg(long)]
    pub no_webhooks: bool,
    /// Where to serve /readyz and /healthz
    #[arg(long, value_name = "PORT", default_value_t = ADMIN_PORT)]
    pub admin_port: u16,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    /// How the log is written
    #[arg(long, value_name = "FORMAT", default_value = "json")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum LogFormat {
    /// One JSON object a line
    Json,
    /// For people
    Text,
}

impl Options {
    pub fn start_logging(&self) {
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        // A library's debug output can hold a token.
        lines
            .with_filter(Targets::new().with_target("ctrlmesh", self.log_level))
            .with_subscriber(tracing_subscriber::registry())
            .init();
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if is_plain && (1..=63).contains(&text.len()) {
        Ok(text.to_owned())
    } else {
        Err("a namespace's name is 1 to 63 lower-case letters, digits and '-'")
    }
}
