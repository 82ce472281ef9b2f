//! The command line.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand, value_parser};
use ctrlmesh_init::ApiserverAddress;
use ctrlmesh_pod::installation::{ADMIN_PORT, POD_LABELS_FILE, SERVICE_ACCOUNT_DIR, STATE_DIR};
use ctrlmesh_pod::intercept::VOLUMES_DIR;
use tracing::Level;

use crate::logging::LogFormat;

/// Shards and guards the apiserver traffic that ctrlmesh-init has redirected.
#[derive(Debug, Parser)]
#[command(version)]
pub struct AgentOptions {
    #[command(subcommand)]
    pub mode: AgentCommand,
    /// The least severe level to log: error, warn, info or debug.
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL")]
    pub log_level: Level,
    /// How to write the log, which goes to standard error.
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    pub log_format: LogFormat,
    /// Also log every request: what it was about, its code and its outcome. Never its query or body.
    #[arg(long, global = true)]
    pub access_log: bool,
}

#[derive(Debug, Subcommand)]
pub enum AgentCommand {
    /// Serve the pod that this process runs in.
    Sidecar(SidecarOptions),
    /// Serve every pod of this node that was injected for node mode.
    Node(NodeOptions),
    /// Wait until the pod's agent is ready. As a postStart hook, this holds the containers that follow.
    Wait,
}

#[derive(Debug, Args)]
pub struct SidecarOptions {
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
    /// The directory that has each volume which `ctrlmesh-init install --intercept` named.
    #[arg(long, default_value = VOLUMES_DIR, value_name = "DIR")]
    pub volumes_dir: PathBuf,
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

#[derive(Debug, Args)]
pub struct NodeOptions {
    /// The name of this node.
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    pub node_name: String,
    /// The node's address (status.hostIP). A network namespace that has it is never redirected.
    #[arg(long, env = "NODE_IP", value_name = "IP", value_delimiter = ',')]
    pub node_ip: Vec<IpAddr>,
    /// A directory of the node, which keeps each pod's state from one agent to the next.
    #[arg(long, default_value = STATE_DIR, value_name = "DIR")]
    pub state_dir: PathBuf,
    /// A mount of kubelet's pods directory. It is written to only for pods that name kubeconfigs or inspected hosts.
    #[arg(long, default_value = "/var/lib/kubelet/pods", value_name = "DIR")]
    pub kubelet_pods_dir: PathBuf,
    /// A mount of the node's cgroup tree; read-only is enough.
    #[arg(long, default_value = "/run/ctrlmesh/cgroup", value_name = "DIR")]
    pub cgroup_root: PathBuf,
    /// The agent's own service-account volume, with which it watches the node's pods.
    #[arg(long, default_value = "/var/run/secrets/kubernetes.io/serviceaccount", value_name = "DIR")]
    pub service_account_dir: PathBuf,
    /// The apiserver as pods dial it, as IP:PORT or NAME:PORT; repeat it for each address of the same server
    /// [default: $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT].
    #[arg(long, value_name = "ADDR")]
    pub apiserver: Vec<ApiserverAddress>,
    /// Where to serve /readyz, /healthz, and /metrics for all pods.
    #[arg(long, default_value_t = ADMIN_PORT, value_name = "PORT")]
    pub admin_port: u16,
    /// How many requests and watches one pod may have open.
    #[arg(long, default_value_t = 16_384, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    pub pod_requests: u32,
    /// How much of its replies one pod may leave unread.
    #[arg(long, default_value_t = 128, value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    pub pod_unread_mib: u32,
    /// How much of --state-dir one pod's filtered protobuf lists may take.
    #[arg(long, default_value_t = 4096, value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    pub pod_spool_mib: u32,
    /// How long requests in flight may take to finish after SIGTERM, or after a newer agent has taken over.
    #[arg(long, default_value_t = 20, value_name = "SECONDS")]
    pub drain_seconds: u32,
}

impl AgentOptions {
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
