//! A stand-in pod: a network namespace, a cgroup and volumes, with a mount namespace for each process.

mod agent;
mod builder;
mod cgroup;
mod extras;
mod node_mode;
mod spec;

use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use anyhow::Result;
use ctrlmesh_pod::installation::{ADMIN_PORT, SERVICE_ACCOUNT_DIR};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use self::cgroup::PodCgroup;
use self::spec::StandInSpec;
use crate::client::{Client, Reply};
use crate::container::PodContainer;
use crate::network::{Addresses, NetworkNamespace};
use crate::process::{RunCommand, ServerProcess};
use crate::volume;

pub use self::agent::Agent;
pub use self::builder::PodBuilder;
pub use self::spec::{Backend, SECRETS};

/// The uid and gid of a pod's own programs.
pub const OPERATOR_UID: u32 = 65532;

/// Where every Kubernetes client looks for its token and CA.
const STOCK_SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A stand-in pod, from [`Cluster::pod`](crate::Cluster::pod). It has a service account and, if it is
/// [`PodBuilder::managed`], a Pod object.
///
/// Dropping it kills its processes and prints the agent's log, which the test runner shows if the test failed.
pub struct Pod {
    spec: StandInSpec,
    uid: Option<String>,
    /// Its manifest, as injection leaves it.
    injected: Value,
    dir: PathBuf,
    agent: Arc<ServerProcess>,
    /// In node mode, the process that its agent finds it by.
    pause: ServerProcess,
    cgroup: PodCgroup,
    network: NetworkNamespace,
}

impl Pod {
    /// A client as the operator would set one up now: inside the pod, with its `ca.crt`, token and address.
    pub fn client(&self) -> Result<Client> {
        let ca = fs::read_to_string(self.operator_volume().join("ca.crt"))?;
        Client::secure(Some(self.operator()), self.spec.apiserver, &ca, &self.token()?)
    }

    /// A client inside the pod, which speaks plain HTTP/1.1 to `address` until it is told whom to trust.
    pub fn client_of(&self, address: impl Into<SocketAddr>) -> Client {
        Client::plain(Some(self.operator()), address.into())
    }

    /// As [`Self::client`], for thousands of connections: they cost no process each. They are made in the pod's
    /// network but outside its cgroup, so only [`Backend::Iptables`] redirects them.
    pub fn bulk_client(&self) -> Result<Client> {
        Ok(self.client()?.inside(self.network.namespace_path()))
    }

    /// A client with the pod's token that goes straight to the cluster's apiserver, to compare with.
    pub fn direct_client(&self) -> Result<Client> {
        Ok(self.spec.cluster.admin().at(self.spec.cluster.address()).token(Some(&self.token()?)))
    }

    /// A program in the operator's container. See [`RunCommand`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.operator().command(program)
    }

    /// Runs kubectl in the operator's container, with no kubeconfig, and returns what it printed.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.command("kubectl").args(arguments).run().await
    }

    /// A program in the init container: root, with every capability.
    pub fn root_command(&self, program: impl AsRef<OsStr>) -> Command {
        self.container("init", None).command(program)
    }

    /// A program in the operator's container, as another uid.
    pub fn command_as(&self, uid: u32, program: impl AsRef<OsStr>) -> Command {
        PodContainer { uid: Some(uid), ..self.operator() }.command(program)
    }

    /// A connection that the operator made. An IPv4-mapped address makes a dual-stack socket.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        self.operator().connect(address).await
    }

    /// A connection that another uid made in the operator's container.
    pub async fn connect_as(&self, uid: u32, address: SocketAddr) -> io::Result<TcpStream> {
        PodContainer { uid: Some(uid), ..self.operator() }.connect(address).await
    }

    /// Runs `work` in its network namespace, as root and outside its cgroup.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.network.inside(work)
    }

    /// A listener that the operator opened.
    pub async fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        self.operator().listen(address).await
    }

    /// Runs `ctrlmesh-init install`, which must succeed. In node mode that is left to the agent.
    pub async fn install(&self) -> Result<()> {
        if !self.has_sidecar() {
            return Ok(());
        }
        self.root_command("ctrlmesh-init").args(self.install_arguments()).run().await.map(drop)
    }

    /// The arguments that [`Self::install`] gives `ctrlmesh-init`, starting with `install`.
    pub fn install_arguments(&self) -> Vec<String> {
        let flags = [
            format!("--backend={}", self.spec.backend.flag()),
            format!("--cgroup={}", self.cgroup().display()),
            format!("--service-account-dir={SERVICE_ACCOUNT_DIR}"),
            format!("--trust-dir={}", self.trust_dir().display()),
            format!("--state-dir={}", self.state_dir().display()),
        ];
        let policy = [("policy", self.policy_file()), ("pod-labels", self.labels_file())];
        let policy = policy.iter().filter(|_| self.uid.is_none());
        let policy: Vec<_> = policy.map(|(flag, file)| format!("--{flag}={}", file.display())).collect();
        [&["install".to_owned()][..], &flags, &policy, &self.intercept_flags(), &self.spec.init_flags]
            .concat()
    }

    /// Gets `path` from the agent's admin port.
    pub async fn admin(&self, path: &str) -> Result<Reply> {
        self.client_of((Ipv4Addr::LOCALHOST, ADMIN_PORT)).get(path).send().await
    }

    /// How many objects of `resource` the agent's filter has kept, and how many it has dropped.
    pub async fn filtered(&self, resource: &str) -> Result<[u64; 2]> {
        let metrics = self.admin("/metrics").await?.success()?.text();
        Ok(["kept", "dropped"].map(|verdict| {
            let labels = format!("resource=\"{resource}\",verdict=\"{verdict}\"}} ");
            metrics.lines().filter_map(|line| line.split_once(&labels)?.1.parse::<u64>().ok()).sum()
        }))
    }

    /// The sum of the series of the metric `name` that have all these `labels`, each written as `key="value"`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> Result<u64> {
        let metrics = self.admin("/metrics").await?.success()?.text();
        let series =
            metrics.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once(' '));
        let series = series.filter(|(given, _)| labels.iter().all(|label| given.contains(label)));
        Ok(series.filter_map(|(_, value)| value.parse::<f64>().ok()).sum::<f64>() as u64)
    }

    /// The token in the service-account volume.
    pub fn token(&self) -> Result<String> {
        Ok(fs::read_to_string(self.service_account_dir().join("token"))?)
    }

    /// Updates the service-account volume as kubelet does: a new token, which it returns, and the present CA.
    pub async fn rotate_token(&self) -> Result<String> {
        let token = self.spec.cluster.token(self.namespace(), self.name()).await?;
        self.set_credentials(&token, &self.spec.cluster.ca())?;
        Ok(token)
    }

    /// As [`Self::rotate_token`], with a token that deleting the returned Secret revokes.
    pub async fn take_revocable_token(&self) -> Result<Value> {
        let (cluster, name) = (&self.spec.cluster, crate::sandbox::unique("token"));
        let metadata = json!({"namespace": self.namespace(), "name": name});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
        let secret = cluster.admin().create(secret).await?;
        let reference = json!({"apiVersion": "v1", "kind": "Secret", "name": name});
        let token = cluster.bound_token(self.namespace(), self.name(), reference).await?;
        self.set_credentials(&token, &cluster.ca())?;
        Ok(secret)
    }

    /// Puts any token and CA into the service-account volume.
    pub fn set_credentials(&self, token: &str, ca: &str) -> Result<()> {
        let files = [("token", token), ("ca.crt", ca), ("namespace", self.namespace())];
        volume::project(&self.service_account_dir(), &files.map(|(name, text)| (name, text.as_bytes())))
    }

    /// Its name, and that of its service account.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// The UID of its Pod object, if it has one.
    pub fn uid(&self) -> Option<&str> {
        self.uid.as_deref()
    }

    /// Whether its agent is a sidecar, and not the agent of its node.
    pub fn has_sidecar(&self) -> bool {
        self.spec.node.is_none()
    }

    /// Its namespace.
    pub fn namespace(&self) -> &str {
        &self.spec.namespace
    }

    /// The user name under which the apiserver authenticates it.
    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace(), self.name())
    }

    /// Its own addresses, which the test process and other pods can reach.
    pub fn addresses(&self) -> Addresses {
        self.network.addresses()
    }

    /// Its cgroup. Its processes are in the children `init`, `agent` and `operator`.
    pub fn cgroup(&self) -> &Path {
        self.cgroup.path()
    }

    /// The `--state-dir`.
    pub fn state_dir(&self) -> PathBuf {
        match (&self.spec.node, self.uid()) {
            (Some(node), Some(uid)) => node.states().join(uid),
            _ => self.dir.join("state"),
        }
    }

    /// The `--trust-dir`.
    pub fn trust_dir(&self) -> PathBuf {
        self.dir.join("trust")
    }

    /// The real service-account volume, which its containers see at [`SERVICE_ACCOUNT_DIR`].
    pub fn service_account_dir(&self) -> PathBuf {
        self.dir.join("serviceaccount")
    }

    /// The `--policy` file.
    pub fn policy_file(&self) -> PathBuf {
        self.dir.join("policy/policy.yaml")
    }

    /// The `--pod-labels` file.
    pub fn labels_file(&self) -> PathBuf {
        self.dir.join("podinfo/labels")
    }

    /// Its containers' `HOME`, which they can write to.
    pub fn home(&self) -> PathBuf {
        self.dir.join("home")
    }

    /// The trust directory; before `install` has filled it, the real volume, as in a pod outside the mesh.
    fn operator_volume(&self) -> PathBuf {
        if self.trust_dir().join("ca.crt").exists() { self.trust_dir() } else { self.service_account_dir() }
    }

    fn operator(&self) -> PodContainer {
        let mut operator = self.container("operator", Some(OPERATOR_UID));
        operator.mounts.push((self.operator_volume(), STOCK_SERVICE_ACCOUNT_DIR.into()));
        operator.mounts.extend(self.extra_mounts());
        operator.environment.extend(self.extra_environment());
        operator
    }

    fn container(&self, name: &str, uid: Option<u32>) -> PodContainer {
        let environment: [(_, OsString); _] = [
            ("PATH", env::var_os("PATH").unwrap_or_default()),
            ("HOME", self.home().into()),
            ("TMPDIR", self.dir.join("tmp").into()),
            ("HOSTNAME", self.name().into()),
            ("POD_NAME", self.name().into()),
            ("POD_NAMESPACE", self.namespace().into()),
            ("KUBERNETES_SERVICE_HOST", self.spec.apiserver.ip().to_string().into()),
            ("KUBERNETES_SERVICE_PORT", self.spec.apiserver.port().to_string().into()),
        ];
        PodContainer {
            network: self.network.namespace_path(),
            cgroup: self.cgroup().join(name),
            mounts: vec![
                (self.service_account_dir(), SERVICE_ACCOUNT_DIR.into()),
                (self.hosts_file(), "/etc/hosts".into()),
            ],
            uid,
            environment: environment.map(|(name, value)| (name.to_owned(), value)).into(),
        }
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if self.has_sidecar() {
            self.agent.kill();
        }
        self.leave_node();
        if !self.spec.quiet {
            let log = self.agent.log_tail(60);
            if !log.is_empty() {
                eprintln!("pod {}/{}:\n{log}", self.namespace(), self.name());
            }
        }
        // Only to give the memory back early: the sandbox takes whatever is left with it.
        let _ = fs::remove_dir_all(&self.dir);
    }
}
