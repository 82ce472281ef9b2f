//! The agent's peak memory and CPU time while it keeps half of a 1 GiB list.

mod objects;

use std::path::Path;

use anyhow::{Result, ensure};
use bytes::Bytes;
use ctrlmesh_tests::{Client, Cluster, MockServer, Pod, Value};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT, CONTENT_TYPE};
use http_body_util::StreamBody;
use hyper::body::Frame;

use crate::wire::Encoding;
use crate::{MIB, subject};

const LIST_SIZE: usize = 1 << 30;
const MEMORY_BOUND: u64 = 32 << 20;
const ROUNDS: usize = 3;
/// One for each hash value.
const NAMESPACES: usize = 32;

/// Large ConfigMaps, which are few enough for the real apiserver to take in within minutes.
pub async fn from_apiserver(disk: &Path) -> Result<()> {
    println!("Filtering a list of ConfigMaps from the apiserver");
    let cluster = Cluster::builder().flag("--request-timeout=10m").start().await?;
    let dashboard = objects::dashboard();
    let config_map = |namespace: &str, number| objects::config_map(namespace, number, &dashboard);
    populate(&cluster, LIST_SIZE.div_ceil(dashboard.len()), config_map).await?;

    let pod = subject::start(&cluster, cluster.address(), disk).await?;
    measure(&pod, &cluster.admin(), "/api/v1/configmaps").await
}

/// Pods, of which a GiB is over 100,000: the apiserver encodes a few hundred, and a server of ours repeats them.
pub async fn replayed(disk: &Path) -> Result<()> {
    println!("Filtering a list of Pods, captured from the apiserver and replayed");
    let (cluster, path) = (Cluster::start().await?, "/api/v1/pods");
    let (admin, status) = (cluster.admin(), objects::pod_status());
    for pod in populate(&cluster, 8 * NAMESPACES, objects::pod).await? {
        admin
            .merge(
                format!("/api/v1/namespaces/{}/pods/{}/status?fieldManager=kubelet", pod.0, pod.1),
                status.clone(),
            )
            .await?;
    }
    let json = Encoding::Json.inflate(&fetch(&admin, path, Encoding::Json).await?, LIST_SIZE)?;
    let protobuf = Encoding::Protobuf.inflate(&fetch(&admin, path, Encoding::Protobuf).await?, LIST_SIZE)?;
    let server = replay(&cluster, json, protobuf).await?;

    let pod = subject::start(&cluster, server.address(), disk).await?;
    measure(&pod, &admin.at(server.address()), path).await
}

/// Creates `count` objects, spread evenly over the namespaces, and returns the namespace and name of each.
async fn populate(
    cluster: &Cluster,
    count: usize,
    object: impl Fn(&str, usize) -> Value,
) -> Result<Vec<(String, String)>> {
    for index in 0..NAMESPACES {
        cluster.ensure_namespace(&namespace(index)).await?;
    }
    let admin = cluster.admin().connect().await?;
    let create = async |number| {
        let namespace = namespace(number % NAMESPACES);
        let created = admin.create(object(&namespace, number)).await?;
        Ok((namespace, created["metadata"]["name"].as_str().unwrap_or_default().to_owned()))
    };
    stream::iter(0..count).map(create).buffer_unordered(8).try_collect().await
}

/// Two letters whose sum grows by one with `index`.
fn namespace(index: usize) -> String {
    let letter = |offset: usize| char::from(b'a' + offset as u8);
    format!("team-{}{}", letter(index / 2), letter(index.div_ceil(2)))
}

/// Answers every request with one of these lists, in pieces and with no length, as the apiserver does.
async fn replay(cluster: &Cluster, json: Bytes, protobuf: Bytes) -> Result<MockServer> {
    MockServer::start(cluster.server_tls()?, move |request| {
        let prefers = |accept: &http::HeaderValue| {
            accept.as_bytes().starts_with(Encoding::Protobuf.media_type().as_bytes())
        };
        let (encoding, mut rest) = match request.headers().get(ACCEPT) {
            Some(accept) if prefers(accept) => (Encoding::Protobuf, protobuf.clone()),
            _ => (Encoding::Json, json.clone()),
        };
        let pieces = std::iter::from_fn(move || {
            (!rest.is_empty()).then(|| anyhow::Ok(Frame::data(rest.split_to(rest.len().min(64 << 10)))))
        });
        let response = http::Response::builder().header(CONTENT_TYPE, encoding.media_type());
        async { Ok(response.body(StreamBody::new(stream::iter(pieces)))?) }
    })
    .await
}

/// Lists `path` through the pod's agent, checks the result against the same list from `direct`, and reports.
async fn measure(pod: &Pod, direct: &Client, path: &str) -> Result<()> {
    println!("  encoding   list MiB   objects      kept   peak MiB   CPU s/GB (min to max)");
    let mut highest_peak = 0;
    for encoding in Encoding::BOTH {
        let whole = fetch(direct, path, encoding).await?;
        let (size, mut expected) = (whole.len(), encoding.identities(&whole)?);
        drop(whole);
        let objects = expected.len();
        expected.retain(|object| subject::owns(&object.namespace));
        let (name, kept) = (encoding.name(), expected.len());
        ensure!(
            size >= LIST_SIZE && kept > 0 && kept < objects,
            "a poor list: {size} bytes, {kept} of {objects} kept"
        );

        // A process's peak never falls, so each encoding gets a new one.
        pod.agent().restart().await?;
        let mut costs = [0.0; ROUNDS];
        for cost in &mut costs {
            let before = subject::cpu_time(pod)?;
            let filtered = fetch(&pod.client()?, path, encoding).await?;
            *cost = (subject::cpu_time(pod)? - before).as_secs_f64() / (size as f64 / 1e9);
            let got = encoding.identities(&filtered)?;
            ensure!(
                got == expected,
                "the {name} list has {} objects, which are not the shard's {kept}",
                got.len()
            );
        }
        costs.sort_by(f64::total_cmp);
        let peak = pod.agent().memory("VmHWM")?;
        highest_peak = highest_peak.max(peak);
        println!(
            "  {name:<8} {:>10.0} {objects:>9} {kept:>9} {:>10.1} {:>10.2} ({:.2} to {:.2})",
            size as f64 / MIB,
            peak as f64 / MIB,
            costs[ROUNDS / 2],
            costs[0],
            costs[ROUNDS - 1]
        );
    }
    let bound = MEMORY_BOUND >> 20;
    ensure!(highest_peak < MEMORY_BOUND, "the agent's resident memory went past its bound of {bound} MiB");
    println!("  Every list held exactly the shard's objects, and the agent stayed under {bound} MiB.");
    Ok(())
}

async fn fetch(client: &Client, path: &str, encoding: Encoding) -> Result<Bytes> {
    Ok(client.get(path).header("accept", encoding.media_type()).send().await?.success()?.body)
}
