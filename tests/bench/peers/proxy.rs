//! The proxies that are compared. A peer stands in the agent's place: same redirect, certificate and network path.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use ctrlmesh_pod::installation::{PROXY_PORT, SERVICE_ACCOUNT_DIR};
use ctrlmesh_tests::{Backend, Client, Cluster, Pod, eventually, json};
use tokio::process::Child;

use crate::figures::MIB;
use crate::{measured_pod, policy};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProxyKind {
    /// The agent, with a shard that leaves Pods whole and rules that let the GETs by. It filters the watch.
    Agent,
    /// The agent doing what no peer does: it keeps half of the Pods, and records a charge for each GET.
    AgentFilteringAndCharging,
    HaproxyHttp2,
    HaproxyHttp1,
    Nginx,
}

impl ProxyKind {
    pub const PEERS: [Self; 3] = [Self::HaproxyHttp2, Self::HaproxyHttp1, Self::Nginx];
    pub const COMPARED: [Self; 4] = [Self::Agent, Self::HaproxyHttp2, Self::HaproxyHttp1, Self::Nginx];

    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "ctrlmesh",
            Self::AgentFilteringAndCharging => "ctrlmesh, at work",
            Self::HaproxyHttp2 => "HAProxy, HTTP/2 upstream",
            Self::HaproxyHttp1 => "HAProxy, HTTP/1.1 upstream",
            Self::Nginx => "nginx",
        }
    }
}

pub struct ProxyUnderTest {
    pub kind: ProxyKind,
    pub pod: Pod,
    /// One HTTP/2 connection, as client-go has.
    pub client: Client,
    _peer: Option<Child>,
}

impl ProxyUnderTest {
    pub async fn start(
        kind: ProxyKind,
        cluster: &Cluster,
        upstream: SocketAddr,
        disk: &Path,
    ) -> Result<Self> {
        let (pod, peer) = if let ProxyKind::Agent | ProxyKind::AgentFilteringAndCharging = kind {
            let (mut shard, mut charged) = (policy::lower_half(), "get");
            if kind == ProxyKind::Agent {
                shard["spec"]["shared"] = json!([{"apiGroups": [""], "resources": ["pods"]}]);
                charged = "delete";
            }
            let policy = policy::with_rules_charging(charged, &shard, policy::RULES);
            (measured_pod::start_under(policy, cluster, upstream, disk).await?, None)
        } else {
            let pod = cluster.pod(Backend::Auto).apiserver(upstream).quiet().install().await?;
            let peer = start_peer(kind, &pod, upstream)?;
            (pod, Some(peer))
        };
        let client = pod.client()?;
        let client = eventually(&format!("{} listens", kind.name()), || client.connect()).await?;
        Ok(Self { kind, pod, client, _peer: peer })
    }

    /// Sums a `field` of `/proc/PID/status`, such as `VmRSS`, over the proxy's processes.
    pub fn memory_mib(&self, field: &str) -> Result<f64> {
        let mut kib = 0.0;
        for pid in fs::read_to_string(self.pod.cgroup().join("agent/cgroup.procs"))?.lines() {
            let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
            let size = status
                .lines()
                .find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
            kib += size.with_context(|| format!("no {field} in {status}"))?.trim().parse::<f64>()?;
        }
        Ok(kib * 1024.0 / MIB)
    }
}

fn start_peer(kind: ProxyKind, pod: &Pod, upstream: SocketAddr) -> Result<Child> {
    let (program, flags, template): (_, &[&str], _) = match kind {
        ProxyKind::Nginx => ("nginx", &["-e", "stderr", "-c"], include_str!("nginx.conf")),
        _ => ("haproxy", &["-db", "-f"], include_str!("haproxy.cfg")),
    };
    let blanks = [
        ("{port}", PROXY_PORT.to_string()),
        ("{state}", pod.state_dir().display().to_string()),
        ("{home}", pod.home().display().to_string()),
        ("{ca}", format!("{SERVICE_ACCOUNT_DIR}/ca.crt")),
        ("{apiserver}", upstream.to_string()),
        ("{alpn}", if kind == ProxyKind::HaproxyHttp2 { "h2" } else { "http/1.1" }.to_owned()),
    ];
    let file = pod.home().join(program);
    fs::write(
        &file,
        blanks.iter().fold(template.to_owned(), |text, (blank, value)| text.replace(blank, value)),
    )?;
    pod.agent()
        .command_as_agent(program)
        .args(flags)
        .arg(file)
        .spawn()
        .with_context(|| format!("cannot start {program}"))
}
