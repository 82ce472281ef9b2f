//! One pod's flood or stalled reads end at its budget, and its neighbour on the node is served as before.

use std::convert::Infallible;

use anyhow::ensure;
use bytes::Bytes;
use ctrlmesh_pod::installation::PROXY_PORT;
use ctrlmesh_tests::manifest::{PROTOBUF, protobuf_envelope, protobuf_field, shard};
use ctrlmesh_tests::{
    Backend, Client, Cluster, MockServer, NodeAgent, Pod, Result, RunCommand, StreamingReply, eventually,
    until,
};
use futures_util::{StreamExt, stream};
use http::Response;
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio_util::sync::CancellationToken;

const WATCH: &str = "/api/v1/namespaces/own/pods?watch=1";
const LIST: &str = "/api/v1/configmaps";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/own/leases/lock";
const LIST_BYTES: usize = 3 << 20;
static EVENTS: [u8; 16 << 10] = [b'\n'; 16 << 10];

struct NoisyNeighbourFixture {
    node: NodeAgent,
    greedy: Pod,
    neighbour: Pod,
    /// Watches are silent until this is cancelled, and then send without end.
    calm: CancellationToken,
    apiserver: MockServer,
}

impl NoisyNeighbourFixture {
    async fn start(limit: impl FnOnce(NodeAgent) -> NodeAgent) -> Result<Self> {
        let (cluster, calm) = (Cluster::shared().await?, CancellationToken::new());
        let apiserver = apiserver(&cluster, calm.clone()).await?;
        let node = limit(cluster.node_agent().await?.flag(format!("--apiserver={}", apiserver.address())));
        node.start().await?;
        let (greedy, neighbour) = (enrolled(&node, &apiserver).await?, enrolled(&node, &apiserver).await?);
        Ok(Self { node, greedy, neighbour, calm, apiserver })
    }

    /// One connection of the greedy pod's, which takes in next to nothing that it has not read.
    async fn slow_reader(&self) -> Result<Client> {
        self.greedy.client()?.window(1024).connect().await
    }

    async fn the_neighbour_is_served(&self) -> Result<()> {
        let client = self.neighbour.client()?.connect().await?;
        assert!(client.get(LIST).header("accept", PROTOBUF).send().await?.success()?.body.len() > LIST_BYTES);
        assert_eq!(client.get(WATCH).stream().await?.status, 200);
        Ok(())
    }
}

async fn enrolled(node: &NodeAgent, apiserver: &MockServer) -> Result<Pod> {
    let pod = Cluster::shared().await?.pod(Backend::Auto).on(node).apiserver(apiserver.address());
    let pod = pod.policy(shard("a", &["own"]).to_string()).create().await?;
    pod.wait_command().run().await.map(|_| pod)
}

/// A real one would drop a watcher that does not read.
async fn apiserver(cluster: &Cluster, calm: CancellationToken) -> Result<MockServer> {
    let metadata = protobuf_field(1, &[protobuf_field(1, b"a"), protobuf_field(3, b"own")].concat());
    let item = protobuf_field(2, &[metadata, protobuf_field(2, &vec![0; LIST_BYTES])].concat());
    let list = Bytes::from([protobuf_envelope("v1", "ConfigMapList", item.len()), item].concat());
    MockServer::start(cluster.server_tls()?, move |request| {
        let (content_type, chunks) = if request.uri().path() == LIST {
            (PROTOBUF, stream::iter([list.clone()]).boxed())
        } else if request.uri().query().is_some_and(|query| query.contains("watch=1")) {
            let storm = stream::once(calm.clone().cancelled_owned());
            ("application/json", storm.flat_map(|()| stream::repeat(Bytes::from_static(&EVENTS))).boxed())
        } else {
            ("application/json", stream::iter([Bytes::from("{}")]).boxed())
        };
        let body = StreamBody::new(chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk))));
        async move { Ok(Response::builder().header("content-type", content_type).body(body)?) }
    })
    .await
}

async fn watches(client: &Client, count: usize) -> Result<Vec<StreamingReply>> {
    let mut watches = Vec::new();
    for _ in 0..count {
        watches.push(client.get(WATCH).stream().await?);
    }
    assert!(watches.iter().all(|watch| watch.status == 200));
    Ok(watches)
}

/// The refusal must name the chart's value for `limit`.
async fn is_refused(client: &Client, path: &str, limit: &str) -> Result<()> {
    let reply = client.get(path).header("accept", PROTOBUF).send().await?;
    let names_limit = reply.text().contains(&format!("nodeAgent.perPod.{limit}"));
    ensure!(reply.status == 429 && reply.header("retry-after").is_some() && names_limit, "{reply:?}");
    Ok(())
}

#[tokio::test]
async fn a_flood_of_watches_is_refused_but_its_election_goes_on() -> Result<()> {
    let scene = NoisyNeighbourFixture::start(|node| node.flag("--pod-requests=30")).await?;
    let client = scene.greedy.client()?.connect().await?;
    let flood = watches(&client, 30).await?;

    is_refused(&scene.greedy.client()?, "/version", "requests").await?;
    client.read(LEASE).await?;
    scene.the_neighbour_is_served().await?;
    assert!(scene.node.admin("/metrics").await?.text().contains(r#"outcome="over_budget""#));

    drop(flood);
    eventually("it is served again", || client.read("/version")).await.map(drop)
}

#[tokio::test]
async fn watches_that_all_stall_are_held_only_up_to_the_budget() -> Result<()> {
    const STALLED: usize = 60;
    let scene = NoisyNeighbourFixture::start(|node| node.flag("--pod-unread-mib=1")).await?;
    let client = scene.slow_reader().await?;
    let stalled = watches(&client, STALLED).await?;
    scene.calm.cancel();

    until("those past the budget are cut", || async {
        let metrics = scene.greedy.admin("/metrics").await?.text();
        let open = metrics.lines().find(|line| line.starts_with("ctrlmesh_open_watches"));
        let open = open.and_then(|line| line.rsplit(' ').next()?.parse::<usize>().ok());
        Ok(open.is_some_and(|open| open < STALLED / 4))
    })
    .await?;
    eventually("more are refused", || is_refused(&client, "/version", "unreadMiB")).await?;
    client.read(LEASE).await?;
    scene.the_neighbour_is_served().await?;

    drop(stalled);
    eventually("it is served again", || client.read("/version")).await.map(drop)
}

#[tokio::test]
async fn lists_that_lie_unread_on_disk_end_at_the_budget() -> Result<()> {
    let scene = NoisyNeighbourFixture::start(|node| node.flag("--pod-spool-mib=7")).await?;
    let client = scene.slow_reader().await?;
    let list = || client.get(LIST).header("accept", PROTOBUF).stream();
    let unread = [list().await?, list().await?];
    assert!(unread.iter().all(|list| list.status == 200));

    is_refused(&client, LIST, "spoolMiB").await?;
    client.read("/version").await?;
    scene.the_neighbour_is_served().await?;

    drop(unread);
    until("there is room again", || async { Ok(list().await?.status == 200) }).await
}

#[tokio::test]
async fn floods_of_connections_leave_descriptors_for_the_others() -> Result<()> {
    const DESCRIPTORS: usize = 400;
    let scene = NoisyNeighbourFixture::start(|node| node.descriptors(DESCRIPTORS)).await?;
    let accomplice = enrolled(&scene.node, &scene.apiserver).await?;
    let (before, _) = scene.node.handles()?;
    let flood = [&scene.greedy, &accomplice]
        .repeat(DESCRIPTORS / 2)
        .into_iter()
        .map(|pod| pod.connect_to_loopback(PROXY_PORT));
    let flood = flood.collect::<Result<Vec<_>>>()?;

    until("the flood has begun", || async { Ok(scene.node.handles()?.0 > before + 100) }).await?;
    scene.the_neighbour_is_served().await?;
    let (during, _) = scene.node.handles()?;
    assert!(during < DESCRIPTORS * 3 / 4, "it has {during} descriptors");

    drop(flood);
    scene.greedy.client()?.read("/version").await.map(drop)
}
