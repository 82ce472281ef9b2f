//! What a pod costs a node's agent: the time to enrol it, its memory while idle, and what it leaves behind.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ctrlmesh_api::resource::keys;
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::report::encode;
use ctrlmesh_pod::installation::ADMIN_PORT;
use ctrlmesh_tests::manifest::shard;
use ctrlmesh_tests::{Backend, Cluster, NodeAgent, Pod, WAIT_TIMEOUT, bpf, eventually, json, within};
use tokio::time::sleep;

use crate::figures::MIB;
use crate::measured_pod;

const AT_ONCE: usize = 200;
const IN_ALL: usize = 1000;
/// How many of the pods get their sandbox late, as after a slow volume. The agent then polls at its slowest.
const LATE: usize = 60;
const LATE_BY: Duration = Duration::from_secs(6);
const NAMESPACE: &str = "operators";
const MAX_P95: Duration = Duration::from_millis(100);
const MAX_KIB: f64 = 200.0;
/// The C library keeps some stacks and pages of threads that have ended.
const MAX_LEFT_MIB: f64 = 2.0;

/// A cluster with one node agent, and the pods and eBPF programs that it has been given.
struct NodeUnderTest {
    cluster: Cluster,
    node: NodeAgent,
    pods: VecDeque<Pod>,
    programs: Vec<u32>,
}

pub async fn run(disk: &Path) -> Result<()> {
    let mut bench = NodeUnderTest::start(disk).await?;
    // The first pod pays for what is set up once.
    bench.add(Backend::Ebpf).await?;
    let (descriptors, memory) = bench.empty().await?;

    let mut times = Vec::new();
    for _ in 0..AT_ONCE {
        times.push(bench.add(Backend::Ebpf).await?);
    }
    sleep(measured_pod::TRIM_DELAY).await;
    let each = (bench.node.memory("RssAnon")? as f64 - memory) / 1024.0 / AT_ONCE as f64;
    println!("Node mode, {AT_ONCE} pods with policy from the cluster");
    let on_ebpf = report("on eBPF", times);
    println!(
        "  {each:.0} KiB and {} descriptors for each idle pod",
        (bench.node.handles()?.0 - descriptors) / AT_ONCE
    );

    bench.empty().await?;
    let late = report(&format!("on eBPF, {LATE_BY:?} after the pod's creation"), bench.add_late().await?);
    let mut times = Vec::new();
    for number in AT_ONCE + LATE..IN_ALL {
        let backend = if number % 8 == 0 { Backend::Iptables } else { Backend::Ebpf };
        let took = bench.add(backend).await?;
        times.extend((backend == Backend::Iptables).then_some(took));
        bench.keep(20).await?;
    }
    let on_iptables = report("on iptables", times);
    let (descriptors_left, memory_left) = bench.empty().await?;
    println!("  after {IN_ALL} pods: {descriptors_left} descriptors, from {descriptors}");
    println!("  {:.1} MiB anonymous, from {:.1}", memory_left / MIB, memory / MIB);
    println!("  none of {} eBPF programs is still loaded", bench.programs.len());

    ensure!(on_ebpf.max(late).max(on_iptables) < MAX_P95, "enrolment is slower than {MAX_P95:?}");
    ensure!(each < MAX_KIB, "an idle pod takes more than {MAX_KIB} KiB");
    ensure!(descriptors_left <= descriptors, "descriptors have leaked");
    ensure!(memory_left - memory < MAX_LEFT_MIB * MIB, "memory has leaked");
    Ok(())
}

/// Prints the median and the 95th percentile, and returns the latter.
fn report(case: &str, mut times: Vec<Duration>) -> Duration {
    times.sort();
    let [median, p95] = [50, 95].map(|percent| times[times.len() * percent / 100]);
    println!("  from a sandbox's start until it is served, {case}: {median:.0?} median, {p95:.0?} p95");
    p95
}

/// Asks the pod's admin port whether it is served. It starts no process, since joining a cgroup would take longer than
/// what is measured.
fn probe(pod: &Pod) -> Result<()> {
    let mut stream = pod.connect_to_loopback(ADMIN_PORT)?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n")?;
    ensure!(io::read_to_string(stream)?.split(' ').nth(1) == Some("200"), "it is not served");
    Ok(())
}

impl NodeUnderTest {
    async fn start(disk: &Path) -> Result<Self> {
        let cluster = Cluster::start().await?;
        cluster.install_crds().await?;
        cluster.ensure_namespace(NAMESPACE).await?;
        let mut config = shard("all", &["default"]);
        config["metadata"]["namespace"] = NAMESPACE.into();
        cluster.admin().create(config).await?;
        let node = cluster.node_agent().await?;
        fs::create_dir(node.states())?;
        measured_pod::move_to_disk(&node.states(), disk)?;
        node.start().await?;
        Ok(Self { cluster, node, pods: VecDeque::new(), programs: Vec::new() })
    }

    /// Returns how long the pod took to be redirected and listened for.
    async fn add(&mut self, backend: Backend) -> Result<Duration> {
        let pod = self.schedule(backend).await?;
        self.run(pod).await
    }

    async fn add_late(&mut self) -> Result<Vec<Duration>> {
        let (mut pods, mut times) = (Vec::new(), Vec::new());
        for _ in 0..LATE {
            pods.push(self.schedule(Backend::Ebpf).await?);
        }
        sleep(LATE_BY).await;
        for pod in pods {
            times.push(self.run(pod).await?);
        }
        Ok(times)
    }

    async fn schedule(&self, backend: Backend) -> Result<Pod> {
        let pod = self.cluster.pod(backend).namespace(NAMESPACE).managed("StatefulSet", "db");
        pod.on(&self.node).pending().quiet().create().await
    }

    async fn run(&mut self, pod: Pod) -> Result<Duration> {
        pod.start_sandbox()?;
        let started = Instant::now();
        within("enrolment", async {
            while probe(&pod).is_err() {
                sleep(Duration::from_millis(1)).await;
            }
        })
        .await?;
        let took = started.elapsed();

        // As the manager would, so that the agent has its shard and reports.
        let mut lease = json!(AgentLease::blank(pod.name(), pod.uid().unwrap_or_default()));
        let hold =
            json!({"version": 1, "shard": {"name": "all", "spec": shard("all", &["default"])["spec"]}});
        lease["metadata"]["namespace"] = NAMESPACE.into();
        lease["metadata"]["annotations"] = json!({keys::ORDERS: encode(&json!({"serial": 1, "hold": hold}))});
        self.cluster.admin().create(lease).await?;
        eventually("the pod is ready", || async { pod.admin("/readyz").await?.success() }).await?;
        self.programs.extend(bpf::attached(pod.cgroup())?);
        self.pods.push_back(pod);
        Ok(took)
    }

    /// Deletes all but the newest `count` pods.
    async fn keep(&mut self, count: usize) -> Result<()> {
        for pod in self.pods.drain(..self.pods.len().saturating_sub(count)) {
            pod.delete().await?;
        }
        Ok(())
    }

    /// Deletes every pod, and returns the agent's descriptors and anonymous memory once they have gone.
    async fn empty(&mut self) -> Result<(usize, f64)> {
        self.keep(0).await?;
        eventually("the pods' files and programs are freed", || async {
            ensure!(fs::read_dir(self.node.states())?.count() == 0, "there is still state");
            ensure!(!self.programs.iter().copied().any(bpf::is_loaded), "there are still programs");
            Ok(())
        })
        .await?;
        sleep(measured_pod::TRIM_DELAY).await;
        Ok((self.node.handles()?.0, self.node.memory("RssAnon")? as f64))
    }
}
