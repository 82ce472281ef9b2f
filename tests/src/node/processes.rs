//! The node's processes, which `machine/boot.sh` starts in namespaces of their own.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use tokio::process::Command;

use super::log_tail::tail;
use crate::cluster::Cluster;
use crate::process::ServerProcess;
use crate::sandbox;

const LOGS: [&str; 5] = ["containerd", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet"];

/// The node's daemons. They share the control plane's network, as on any cluster of one node, so the apiserver
/// reaches Services and pods.
pub(super) struct NodeProcesses {
    init: ServerProcess,
    dir: PathBuf,
    network: PathBuf,
}

impl NodeProcesses {
    pub fn boot(cluster: &Cluster, node_name: &str) -> Result<Self> {
        let control_plane = cluster.private()?;
        let dir = sandbox::scratch("node")?;
        let this = Self {
            init: ServerProcess::new("boot", &dir),
            dir,
            network: control_plane.network.namespace_path(),
        };
        let ca = this.dir.join("ca.crt");
        fs::write(&ca, cluster.ca())?;
        fs::write(this.kubeconfig(), cluster.admin_kubeconfig(&ca).to_string())?;
        // helm warns of a kubeconfig that others can read.
        fs::set_permissions(this.kubeconfig(), Permissions::from_mode(0o600))?;
        fs::copy(control_plane.dir.join("signer.key"), this.dir.join("signer.key"))?;
        fs::create_dir(this.home())?;
        let cgroup = Path::new(sandbox::CGROUP).join(sandbox::unique("node"));
        fs::create_dir(&cgroup).context("cannot create the node's cgroup")?;

        let mut boot = this.in_network(Some(&cgroup), "unshare");
        boot.args([
            "--mount",
            "--pid",
            "--uts",
            "--ipc",
            "--cgroup",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]);
        boot.arg("bash").arg(Path::new(sandbox::CHECKOUT).join("tests/src/node/machine/boot.sh"));
        boot.args([node_name, &control_plane.network.addresses().v4.to_string()]);
        this.init.spawn(boot.arg(cluster.minor_version().to_string()).current_dir(&this.dir))?;
        Ok(this)
    }

    /// Retries `probe` until it succeeds, but gives up at once if one of the node's daemons ends.
    pub async fn until<F: Future<Output = Result<()>>>(
        &self,
        what: &str,
        probe: impl Fn() -> F,
    ) -> Result<()> {
        self.init.until(what, probe).await.map_err(|error| anyhow!("{error:#}{}", self.logs()))
    }

    pub fn in_network(&self, cgroup: Option<&Path>, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("pod-exec");
        command.arg("--network").arg(&self.network);
        if let Some(cgroup) = cgroup {
            command.arg("--cgroup").arg(cgroup);
        }
        command.args(["run", "--"]).arg(program);
        command
    }

    /// The end of each daemon's log.
    pub fn logs(&self) -> String {
        LOGS.map(|name| tail(name, &self.dir.join(format!("{name}.log")), 15)).concat()
    }

    /// Holds the node's `var` and `run`.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn home(&self) -> PathBuf {
        self.dir.join("home")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }
}

impl Drop for NodeProcesses {
    fn drop(&mut self) {
        // The kernel ends every pod with the node's pid 1. The files go early only to give their memory back.
        self.init.kill();
        let _ = fs::remove_dir_all(&self.dir);
    }
}
