//! The `ctrlmesh-init` command: flags in, one line out.

use std::fs;
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{Args, Parser};
use ctrlmesh_init::{
    ApiserverAddress, ExtraIntercepts, InstallOptions, InterceptVolumes, PodCgroup, PodDirectories,
    PolicyFile,
};
use ctrlmesh_pod::inject::BackendChoice;
use ctrlmesh_pod::installation::{
    EGRESS_PORT, InstallationRecord, POD_LABELS_FILE, PROXY_PORT, SERVICE_ACCOUNT_DIR, STATE_DIR, TRUST_DIR,
};
use ctrlmesh_pod::intercept::{self, Intercepts};
use nix::sys::signal::{SigSet, Signal};

/// Prepares a pod for ctrlmesh: sends its apiserver connections to the agent, and makes its clients trust it
#[derive(Parser)]
#[command(name = "ctrlmesh-init", version)]
enum InitCommand {
    /// Redirect this pod and fill its trust directory; safe to run again
    Install(InstallFlags),
    /// Show what is installed, and prove with a connection that it works
    Status(DirectoryFlags),
    /// Remove the redirect and the keys
    Uninstall(DirectoryFlags),
    /// In node mode: wait until the node's agent intercepts this pod, and fill its trust directory
    Wait(WaitFlags),
}

#[derive(Args)]
struct WaitFlags {
    /// What else the pod intercepts (its webhook, other clusters, egress), as injection writes it
    #[arg(long, value_name = "JSON", env = intercept::VARIABLE)]
    intercept: Option<Intercepts>,
    /// Append the cluster's CA to ca.crt, for operators that use that file for other servers
    #[arg(long)]
    keep_cluster_ca: bool,
    #[command(flatten)]
    directories: DirectoryFlags,
}

#[derive(Args)]
struct InstallFlags {
    /// What redirects the pod
    #[arg(long, value_enum, default_value = "auto")]
    backend: BackendChoice,
    /// The apiserver, as IP:PORT or NAME:PORT; repeat it for each address of the same server
    /// [default: $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT]
    #[arg(long, value_name = "ADDR")]
    apiserver: Vec<ApiserverAddress>,
    /// The pod's cgroup v2 directory [default: found under --cgroup-root]
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// A mount of the node's cgroup tree; read-only is enough [default: /run/ctrlmesh/cgroup, then /sys/fs/cgroup]
    #[arg(long, value_name = "DIR", conflicts_with = "cgroup")]
    cgroup_root: Option<PathBuf>,
    /// The node's address (status.hostIP). A pod that has it is on the host network, and is refused
    #[arg(long, value_name = "IP", env = "NODE_IP", value_delimiter = ',')]
    node_ip: Vec<IpAddr>,
    /// What else the pod intercepts (its webhook, other clusters, egress), as injection writes it
    #[arg(long, value_name = "JSON", env = intercept::VARIABLE)]
    intercept: Option<Intercepts>,
    /// The directory that has each volume which --intercept names
    #[arg(long, value_name = "DIR", default_value = intercept::VOLUMES_DIR)]
    volumes_dir: PathBuf,
    /// The agent's policy file. If it puts the pod under writes: DryRun, all TCP but DNS is redirected
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// With --policy: the pod's labels, as the downward API writes them
    #[arg(long, value_name = "FILE", default_value = POD_LABELS_FILE)]
    pod_labels: PathBuf,
    /// With --policy: the pod's namespace [default: that of the service-account volume]
    #[arg(long, value_name = "NAME", env = "POD_NAMESPACE")]
    pod_namespace: Option<String>,
    /// Append the cluster's CA to ca.crt, for operators that use that file for other servers
    #[arg(long)]
    keep_cluster_ca: bool,
    #[command(flatten)]
    directories: DirectoryFlags,
}

#[derive(Args)]
struct DirectoryFlags {
    /// The real service-account volume, at the path where the operator's containers also see it
    #[arg(long, value_name = "DIR", default_value = SERVICE_ACCOUNT_DIR)]
    service_account_dir: PathBuf,
    /// The directory that the operator's containers mount over the usual service-account path
    #[arg(long, value_name = "DIR", default_value = TRUST_DIR)]
    trust_dir: PathBuf,
    /// The agent's private directory
    #[arg(long, value_name = "DIR", default_value = STATE_DIR)]
    state_dir: PathBuf,
}

impl From<DirectoryFlags> for PodDirectories {
    fn from(flags: DirectoryFlags) -> Self {
        Self { service_account: flags.service_account_dir, trust: flags.trust_dir, state: flags.state_dir }
    }
}

impl InstallFlags {
    fn into_options(self) -> Result<InstallOptions> {
        let intercepts = self.intercept.unwrap_or_default();
        let of_account = || fs::read_to_string(self.directories.service_account_dir.join("namespace")).ok();
        let namespace = self.pod_namespace.or_else(of_account).unwrap_or_default().trim().to_owned();
        let policy = self.policy.map(|path| PolicyFile { path, labels: self.pod_labels, namespace });
        Ok(InstallOptions {
            extras: ExtraIntercepts {
                volumes: InterceptVolumes::below(&self.volumes_dir, &intercepts),
                intercepts,
                policy,
            },
            backend: self.backend,
            cgroup: match (self.cgroup, self.cgroup_root) {
                (Some(path), _) => PodCgroup::At(path),
                (None, Some(root)) => PodCgroup::Under(vec![root]),
                (None, None) => PodCgroup::default(),
            },
            apiserver: if self.apiserver.is_empty() {
                vec![ApiserverAddress::in_cluster()?]
            } else {
                self.apiserver
            },
            node_ips: self.node_ip,
            keep_cluster_ca: self.keep_cluster_ca,
            directories: self.directories.into(),
        })
    }
}

fn main() -> ExitCode {
    let command = match InitCommand::try_parse() {
        Ok(command) => command,
        Err(error) if !error.use_stderr() => error.exit(),
        Err(error) if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
        Err(error) => {
            let text = error.to_string();
            let problem = text.split("\nUsage:").next().and_then(|text| text.split("\nFor more").next());
            report(&format!("{} (see --help)", problem.unwrap_or(&text).trim_start_matches("error: ")));
            return ExitCode::from(2);
        }
    };
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).without_time().init();
    match run(command).and_then(|outcome| Ok(writeln!(io::stdout(), "{outcome}")?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: InitCommand) -> Result<String> {
    Ok(match command {
        InitCommand::Install(flags) => describe(&ctrlmesh_init::install(&flags.into_options()?)?),
        InitCommand::Status(flags) => describe(&ctrlmesh_init::status(&flags.state_dir)?),
        InitCommand::Uninstall(flags) => match ctrlmesh_init::uninstall(&flags.into())? {
            Some(installation) => format!("removed the {} redirect", installation.backend),
            None => "nothing was installed".to_owned(),
        },
        InitCommand::Wait(flags) => {
            exit_on_sigterm()?;
            let (directories, intercepts) = (flags.directories.into(), flags.intercept.unwrap_or_default());
            ctrlmesh_init::wait(
                ApiserverAddress::in_cluster()?,
                &directories,
                flags.keep_cluster_ca,
                &intercepts,
            )?;
            "the node's agent serves this pod".to_owned()
        }
    })
}

/// A container's first process ignores the signal by default, and a waiting pod would be slow to delete.
fn exit_on_sigterm() -> Result<()> {
    let signals = SigSet::from(Signal::SIGTERM);
    signals.thread_block()?;
    std::thread::spawn(move || signals.wait().map(|signal| std::process::exit(128 + signal as i32)));
    Ok(())
}

fn describe(installation: &InstallationRecord) -> String {
    let addresses: Vec<_> = installation.apiserver.iter().map(|it| it.address.to_string()).collect();
    let mut line = format!(
        "{} redirects {} to the agent's port {PROXY_PORT}",
        installation.backend,
        addresses.join(", ")
    );
    let redirects = &installation.redirects;
    if redirects.has_outbound() {
        let anywhere = redirects.ports.iter().map(|port| format!("*:{port}"));
        let rest = redirects.all_ports.then(|| "all TCP but DNS and loopback".to_owned());
        let all: Vec<_> =
            redirects.addresses.iter().map(ToString::to_string).chain(anywhere).chain(rest).collect();
        line += &format!("; {} to {EGRESS_PORT}", all.join(", "));
    }
    line.extend(redirects.webhook.map(|port| format!("; and calls to the webhook on port {port}")));
    line
}

/// Prints a failure as one line, whatever iptables or the kernel's verifier put in it.
fn report(failure: &str) {
    eprintln!("error: {}", failure.split_whitespace().collect::<Vec<_>>().join(" "));
}
