//! The command line.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand};
use ctrlmesh_api::installation::{POD_LABELS_FILE, SERVICE_ACCOUNT_DIR, STATE_DIR};
use tracing::Level;

use crate::logging::Format;

/// Shards and guards the apiserver traffic that ctrlmesh-init has redirected.
#[derive(Debug, Parser)]
#[command(version)]
pub struct Options {
    #[command(subcommand)]
    pub mode: Mode,
    /// The least severe level to log: error, warn, info or debug.
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL")]
    pub log_level: Level,
    /// How to write the log, which goes to standard error.
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    pub log_format: Format,
    /// Also log every request: what it was about, its code and its outcome. Never its query or body.
    #[arg(long, global = true)]
    pub access_log: bool,
}

#[derive(Debug, Subcommand)]
pub enum Mode {
    /// Serve the pod that this process runs in.
    Sidecar(Sidecar),
    /// Wait until the pod's agent is ready. As a postStart hook, this holds the containers that follow.
    Wait,
}

#[derive(Debug, Args)]
pub struct Sidecar {
    /// The directory that `ctrlmesh-init install` prepared.
    #[arg(long, default_value = STATE_DIR, value_name = "DIR")]
    pub state_dir: PathBuf,
    /// The pod's real service-account volume, whose ca.crt verifies the apiserver.
    #[arg(long, default_value = SERVICE_ACCOUNT_DIR, value_name = "DIR")]
    pub service_account_dir: PathBuf,
    /// A file of ShardingConfig, CircuitBreaker and FaultInjection documents. Edits apply within 2 s.
    /// Without it, the agent watches those resources in its namespace, which needs ctrlmesh-manager.
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// The pod's labels, as the downward API writes them.
    #[arg(long, default_value = POD_LABELS_FILE, value_name = "FILE")]
    pub pod_labels: PathBuf,
    /// The pod's name [default: the host name].
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    pub pod_name: Option<String>,
    /// The pod's namespace [default: the service account's].
    #[arg(long, env = "POD_NAMESPACE", value_name = "NAME")]
    pub pod_namespace: Option<String>,
    /// The pod's UID, which names its Lease. Needed without --policy.
    #[arg(long, env = "POD_UID", value_name = "UID")]
    pub pod_uid: Option<String>,
    /// How long requests in flight may take to finish after SIGTERM.
    #[arg(long, default_value_t = 20, value_name = "SECONDS")]
    pub drain_seconds: u32,
    /// After SIGTERM, keep serving until no client has been connected for this long. For a pod whose
    /// containers are all signalled at once, as before Kubernetes 1.29.
    #[arg(long, value_name = "SECONDS")]
    pub linger_seconds: Option<u32>,
}

impl Options {
    /// Parses the arguments, or exits. A mistake takes one line, so that it reads well as a container's last words.
    pub fn from_command_line() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
                error.exit();
            }
            let text = error.to_string();
            let lines =
                text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
            let words: Vec<&str> = lines.flat_map(str::split_whitespace).skip(1).collect();
            eprintln!("ctrlmesh-agent: {} (see --help)", words.join(" "));
            std::process::exit(2)
        })
    }
}
