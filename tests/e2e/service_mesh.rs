//! A pod works beside the sidecar of Istio or Linkerd. Their `nat` rules and their proxy's connections are imitated.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Mutex, PoisonError};

use anyhow::Context;
use ctrlmesh_api::resource::keys;
use ctrlmesh_pod::installation::{ADMIN_PORT, AGENT_UID};
use ctrlmesh_tests::{
    AgentMode, Backend, Cluster, OutsideHost, Pod, Protocol, Result, RunCommand, TestAuthority, in_each_setup,
};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpSocket};

in_each_setup!(beside_istio, beside_linkerd, beside_linkerd_on_legacy_iptables);

struct ServiceMesh {
    /// The kind of iptables that it writes its rules with.
    iptables: &'static str,
    uid: u32,
    outbound_port: u16,
    inbound_port: u16,
    /// The address from which the proxy passes on incoming connections, if that is not the pod's.
    inbound_source: Option<Ipv4Addr>,
    /// The rules for outgoing connections that come before the one which redirects all the rest.
    exceptions: &'static [&'static str],
}

const ISTIO: ServiceMesh = ServiceMesh {
    iptables: "nft",
    uid: 1337,
    outbound_port: 15001,
    inbound_port: 15006,
    inbound_source: Some(Ipv4Addr::new(127, 0, 0, 6)),
    exceptions: &[
        "-o lo -s 127.0.0.6/32 -j RETURN",
        "-o lo ! -d 127.0.0.1/32 -p tcp -m owner --uid-owner 1337 -j REDIRECT --to-ports 15006",
        "-o lo -m owner ! --uid-owner 1337 -j RETURN",
        "-m owner --uid-owner 1337 -j RETURN",
        "-d 127.0.0.1/32 -j RETURN",
    ],
};

const LINKERD: ServiceMesh = ServiceMesh {
    iptables: "nft",
    uid: 2102,
    outbound_port: 4140,
    inbound_port: 4143,
    inbound_source: None,
    exceptions: &["-m owner --uid-owner 2102 -j RETURN", "-o lo -j RETURN"],
};

impl ServiceMesh {
    /// Both meshes append their rules to the built-in chains.
    async fn write_rules(&self, pod: &Pod) -> Result<()> {
        let mut rules = vec!["*nat".to_owned(), ":MESH - [0:0]".to_owned()];
        rules.extend(self.exceptions.iter().map(|rule| format!("-A MESH {rule}")));
        rules.extend([
            format!("-A MESH -p tcp -j REDIRECT --to-ports {}", self.outbound_port),
            format!("-A PREROUTING -p tcp -j REDIRECT --to-ports {}", self.inbound_port),
            "-A OUTPUT -j MESH\nCOMMIT".to_owned(),
        ]);
        let script = r#"echo "$0" | "iptables-$1-restore" --noflush"#;
        pod.root_command("sh").args(["-c", script, &rules.join("\n"), self.iptables]).run().await.map(drop)
    }

    /// Passes each connection on to the address that it was made to, and adds that to `carried`.
    async fn proxy(
        &self,
        pod: &Pod,
        listener: TcpListener,
        carried: &Mutex<Vec<SocketAddr>>,
    ) -> Result<Infallible> {
        let is_inbound = listener.local_addr()?.port() == self.inbound_port;
        loop {
            let (mut caller, _) = listener.accept().await?;
            let target = ctrlmesh_init::dialled(&caller).context("the connection was not redirected")?;
            carried.lock().unwrap_or_else(PoisonError::into_inner).push(target);
            let server = match self.inbound_source.filter(|_| is_inbound) {
                Some(source) => {
                    let socket = pod.in_network(|| Ok(TcpSocket::new_v4()?))?;
                    socket.bind((source, 0).into())?;
                    socket.connect(target).await
                }
                None => pod.connect_as(self.uid, target).await,
            };
            let mut server = server?;
            tokio::spawn(async move { copy_bidirectional(&mut caller, &mut server).await });
        }
    }
}

/// The mesh's rules are there first, as with a CNI plugin or a native sidecar.
async fn beside_istio(mode: AgentMode, backend: Backend) -> Result<()> {
    beside(&ISTIO, true, mode, backend).await
}

/// The mesh's rules come last, as where its proxy is an ordinary container.
async fn beside_linkerd(mode: AgentMode, backend: Backend) -> Result<()> {
    beside(&LINKERD, false, mode, backend).await
}

/// The kernel asks the mesh's `nat` table before our nft one, since it is the newer.
async fn beside_linkerd_on_legacy_iptables(mode: AgentMode, backend: Backend) -> Result<()> {
    beside(&ServiceMesh { iptables: "legacy", ..LINKERD }, false, mode, backend).await
}

/// As with a mesh that has an nftables table of its own. Its proxy is exempt, and would dial out directly.
#[tokio::test]
async fn what_a_mesh_takes_before_our_rules_is_refused() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let outside = |port| SocketAddr::from(([192, 0, 2, 1], port));
    for (key, value, ungoverned) in [(keys::EGRESS_PORTS, "80", 81), (keys::SHADOW, "true", 53)] {
        let pod = cluster.pod(Backend::Iptables).annotation(keys::MESH_PROXY_UID, LINKERD.uid.to_string());
        let pod = pod.annotation(key, value).install().await?;
        let _proxy = pod.listen((Ipv4Addr::LOCALHOST, LINKERD.outbound_port).into()).await?;
        let rule = format!("-t nat -I OUTPUT -p tcp -j REDIRECT --to-ports {}", LINKERD.outbound_port);
        pod.root_command("iptables-legacy").args(rule.split(' ')).run().await?;

        for governed in [cluster.address(), outside(80)] {
            let refusal = pod.connect(governed).await.err().map(|it| it.kind());
            assert_eq!(refusal, Some(ErrorKind::ConnectionRefused), "{governed} under {key}");
            pod.connect_as(AGENT_UID, governed).await?;
        }
        pod.connect(outside(ungoverned)).await?;
    }
    Ok(())
}

async fn beside(mesh: &ServiceMesh, is_first: bool, mode: AgentMode, backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let host = OutsideHost::start(&TestAuthority::new()?.server(["example.com"])?).await?;
    let pod = cluster.pod(backend).mode(mode).annotation(keys::MESH_PROXY_UID, mesh.uid.to_string());
    let pod = pod.annotation(keys::EGRESS_PORTS, "80").create().await?;
    if is_first {
        mesh.write_rules(&pod).await?;
    }
    pod.install().await?;
    pod.agent().start().await?;
    if !is_first {
        mesh.write_rules(&pod).await?;
    }
    let listen = |port| pod.listen((Ipv4Addr::UNSPECIFIED, port).into());
    let (outbound, inbound) = tokio::try_join!(listen(mesh.outbound_port), listen(mesh.inbound_port))?;
    let carried = Mutex::default();
    tokio::select! {
        failed = mesh.proxy(&pod, outbound, &carried) => failed.map(drop)?,
        failed = mesh.proxy(&pod, inbound, &carried) => failed.map(drop)?,
        checked = check(&cluster, &pod, &host) => checked?,
    }
    let carried = carried.into_inner()?;
    assert!(carried.contains(&cluster.address()) && carried.contains(&host.at(80)), "{carried:?}");
    Ok(())
}

async fn check(cluster: &Cluster, pod: &Pod, host: &OutsideHost) -> Result<()> {
    pod.client()?.read("/version").await?;
    pod.client_of(host.at(80)).get("/once").send().await?.success()?;
    assert_eq!(host.take_requests(), ["GET /once"]);
    for counter in ["ctrlmesh_requests_total", "ctrlmesh_egress_calls_total"] {
        assert_eq!(pod.metric(counter, &["forwarded"]).await?, 1, "{counter}");
    }
    if pod.has_sidecar() {
        let other = cluster.pod(Backend::Auto).create().await?;
        let outsider = other.client_of((pod.addresses().v4, ADMIN_PORT)).protocol(Protocol::Http1);
        for (path, code) in [("/readyz", 200), ("/activity", 403), ("/policy", 403), ("/log-level", 403)] {
            assert_eq!(outsider.get(path).send().await?.status, code, "{path}");
        }
    }
    Ok(())
}
