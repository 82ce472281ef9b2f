//! The real `ctrlmesh-manager`, under the rules that the chart gives it.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use anyhow::Result;
use ctrlmesh_api::resource::{self, API_VERSION};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::client::Client;
use crate::cluster::Cluster;
use crate::process::ServerProcess;
use crate::sandbox::{self, CHECKOUT};
use crate::wait::eventually;

pub(crate) const NAMESPACE: &str = "ctrlmesh-system";
const RULES: &str = "deploy/helm/ctrlmesh/files/controller-rules.yaml";

/// One replica of the manager. It serves every namespace, so keep it off [`Cluster::shared`].
pub struct Manager {
    daemon: ServerProcess,
    kubeconfig: PathBuf,
    admin_port: u16,
    flags: Vec<String>,
}

impl Cluster {
    /// Installs the three CRDs, and waits until they can be watched.
    pub async fn install_crds(&self) -> Result<()> {
        let admin = self.admin();
        for definition in resource::definitions() {
            admin.apply(json!(definition)).await?;
            let cached = format!("/apis/{API_VERSION}/{}?resourceVersion=0", definition.spec.names.plural);
            eventually("the resource is served", || admin.read(&cached)).await?;
        }
        Ok(())
    }

    /// Starts a replica of the manager, after the CRDs, and waits until it is ready.
    pub async fn manager(&self) -> Result<Manager> {
        self.manager_with(&["--no-webhooks".to_owned()]).await
    }

    /// As [`Self::manager`], with these flags in place of `--no-webhooks`.
    pub async fn manager_with(&self, flags: &[String]) -> Result<Manager> {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(25441);
        self.install_crds().await?;
        self.ensure_namespace(NAMESPACE).await?;
        let rules: Value = serde_saphyr::from_str(&fs::read_to_string(Path::new(CHECKOUT).join(RULES))?)?;
        let account = sandbox::unique("manager");
        self.service_account(NAMESPACE, &account, &rules).await?;

        let dir = sandbox::scratch("manager")?;
        let (kubeconfig, ca) = (dir.join("kubeconfig"), dir.join("ca.crt"));
        fs::write(&ca, self.ca())?;
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": format!("https://{}", self.address()), "certificate-authority": ca}}],
            "users": [{"name": "test", "user": {"token": self.token(NAMESPACE, &account).await?}}],
        });
        fs::write(&kubeconfig, config.to_string())?;
        let admin_port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        let manager = Manager {
            daemon: ServerProcess::new("manager", &dir),
            kubeconfig,
            admin_port,
            flags: flags.to_vec(),
        };
        manager.start().await?;
        Ok(manager)
    }
}

impl Manager {
    /// Starts it again after [`Self::stop`] or [`Self::kill`], and waits until it is ready.
    pub async fn start(&self) -> Result<()> {
        let mut command = Command::new("ctrlmesh-manager");
        command.args(["--namespace", NAMESPACE, "--admin-port", &self.admin_port.to_string()]);
        self.daemon.spawn(command.args(&self.flags).env("KUBECONFIG", &self.kubeconfig))?;
        let admin = Client::plain(None, (Ipv4Addr::LOCALHOST, self.admin_port).into());
        self.daemon
            .until("the manager is ready", || async {
                admin.get("/readyz").send().await?.success().map(drop)
            })
            .await
    }

    /// What its `/metrics` says.
    pub async fn metrics(&self) -> Result<String> {
        let admin = Client::plain(None, (Ipv4Addr::LOCALHOST, self.admin_port).into());
        Ok(admin.get("/metrics").send().await?.success()?.text())
    }

    /// Sends SIGTERM and waits for it to end.
    pub async fn stop(&self) -> Result<ExitStatus> {
        self.daemon.signal(Signal::SIGTERM)?;
        self.daemon.wait().await
    }

    /// Kills it, as a crash would.
    pub fn kill(&self) {
        self.daemon.kill();
    }

    /// Its process id. Fails if it is not running.
    pub fn pid(&self) -> Result<u32> {
        self.daemon.pid()
    }

    /// The user and system time that it has used since it last started.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.daemon.cpu_time()
    }

    /// All that it has written, across restarts.
    pub fn log(&self) -> String {
        self.daemon.log()
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        eprintln!("{}", self.daemon.log_tail(40));
    }
}
