//! Runs one round of each load. The proxies take turns within a round, so that noise on the machine affects them alike.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ctrlmesh_tests::{Client, json};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::proxy::{ProxyKind, ProxyUnderTest};
use crate::figures::Measurements;
use crate::measured_pod;
use crate::replay::{capture, drain};
use crate::wire::Encoding;

pub const AT_ONCE: usize = 16;

/// What one small GET costs, in µs.
pub struct GetCost {
    pub cpu: f64,
    /// The median latency, less the median with no proxy.
    pub added_p50: f64,
    pub added_p99: f64,
}

/// One request at a time, through each proxy in turn and through none.
pub async fn gets(
    proxies: &[ProxyUnderTest],
    direct: &Client,
    path: &str,
    count: usize,
) -> Result<Vec<GetCost>> {
    let expected = capture(direct, path, Encoding::Json).await?;
    let clients: Vec<_> = proxies.iter().map(|proxy| &proxy.client).chain([direct]).collect();
    let mut latencies = vec![Measurements::default(); clients.len()];
    let (mut order, mut rng): (Vec<_>, _) = ((0..clients.len()).collect(), fastrand::Rng::with_seed(1));
    let requests = async {
        for _ in 0..count {
            // The order is shuffled, since the previous request decides how warm the caches are.
            rng.shuffle(&mut order);
            for &index in &order {
                let started = Instant::now();
                let reply = capture(clients[index], path, Encoding::Json).await?;
                latencies[index].add(started.elapsed().as_secs_f64() * 1e6);
                ensure!(reply == expected, "a proxy changed the reply to {path}");
            }
        }
        Ok(())
    };
    let seconds = costs(proxies, requests).await?;
    let direct = latencies.pop().context("no latency without a proxy")?;
    let get = |(seconds, latency): (f64, Measurements)| GetCost {
        cpu: seconds * 1e6 / count as f64,
        added_p50: latency.median() - direct.median(),
        added_p99: latency.quantile(0.99) - direct.quantile(0.99),
    };
    Ok(seconds.into_iter().zip(latencies).map(get).collect())
}

/// What `count` GETs cost, [`AT_ONCE`] at a time: the µs of CPU for each, and thousands of them a second.
pub async fn concurrent_gets(
    proxies: &[ProxyUnderTest],
    path: &str,
    count: usize,
) -> Result<Vec<(f64, f64)>> {
    let mut figures = Vec::new();
    for proxy in proxies {
        let requests = stream::repeat_with(|| drain(&proxy.client, path, Encoding::Json)).take(count);
        let timed = async {
            let started = Instant::now();
            requests.buffer_unordered(AT_ONCE).try_collect::<Vec<_>>().await?;
            Ok(started.elapsed().as_secs_f64())
        };
        let (cpu, took) = measured_pod::cost(&proxy.pod, timed).await?;
        figures.push((cpu * 1e6 / count as f64, count as f64 / took / 1e3));
    }
    Ok(figures)
}

/// The µs of CPU for each event, while each proxy carries a watch of all ConfigMaps and `path` is changed.
/// The next change waits until every watch has had the last, so no proxy gets to pass on two at once.
pub async fn events(
    proxies: &[ProxyUnderTest],
    direct: &Client,
    path: &str,
    count: usize,
) -> Result<Vec<f64>> {
    let change =
        async |number: usize| direct.merge(path, json!({"data": {"edit": number.to_string()}})).await;
    let start = direct.read(path).await?;
    // A peer may hold a reply's head back until there is some of its body.
    change(0).await?;
    let version = start["metadata"]["resourceVersion"].as_str().unwrap_or_default();
    let watch = format!("/api/v1/configmaps?watch=1&resourceVersion={version}");
    let mut watches = try_join_all(proxies.iter().map(|proxy| proxy.client.get(&watch).stream())).await?;
    for watch in &mut watches {
        watch.event().await?;
    }
    let changes = async {
        for number in 1..=count {
            let changed = change(number).await?;
            for watch in &mut watches {
                let event = watch.event().await?.context("a watch ended")?;
                ensure!(event["object"] == changed, "a watch gave {event} for {changed}");
            }
        }
        Ok(())
    };
    Ok(costs(proxies, changes).await?.into_iter().map(|seconds| seconds * 1e6 / count as f64).collect())
}

/// What a list costs, for each 10⁹ bytes that the server sends.
pub struct ListCost {
    pub cpu: f64,
    pub gb_a_second: f64,
}

/// Reads a list `count` times through each proxy.
pub async fn lists(
    proxies: &[ProxyUnderTest],
    direct: &Client,
    (path, encoding): (&str, Encoding),
    count: usize,
) -> Result<Vec<ListCost>> {
    let size = drain(direct, path, encoding).await?;
    let mut took = vec![Duration::ZERO; proxies.len()];
    let reads = async {
        for _ in 0..count {
            for (proxy, took) in proxies.iter().zip(&mut took) {
                let started = Instant::now();
                let share = drain(&proxy.client, path, encoding).await? as f64 / size as f64;
                *took += started.elapsed();
                let expected = if proxy.kind == ProxyKind::AgentFilteringAndCharging { 0.5 } else { 1.0 };
                ensure!((share - expected).abs() < 0.01, "{} passed {share} of the list", proxy.kind.name());
            }
        }
        Ok(())
    };
    let (seconds, gb) = (costs(proxies, reads).await?, (size * count) as f64 / 1e9);
    let list = |(seconds, took): (f64, Duration)| ListCost {
        cpu: seconds / gb,
        gb_a_second: gb / took.as_secs_f64(),
    };
    Ok(seconds.into_iter().zip(took).map(list).collect())
}

/// The seconds of CPU that each proxy uses during `work`.
async fn costs(proxies: &[ProxyUnderTest], work: impl Future<Output = Result<()>>) -> Result<Vec<f64>> {
    let before: Vec<_> =
        proxies.iter().map(|proxy| measured_pod::cpu_time(&proxy.pod)).collect::<Result<_>>()?;
    work.await?;
    tokio::time::sleep(measured_pod::ACCOUNTING_DELAY).await;
    let used = |(proxy, before): (&ProxyUnderTest, _)| {
        Ok(Duration::as_secs_f64(&(measured_pod::cpu_time(&proxy.pod)? - before)))
    };
    proxies.iter().zip(before).map(used).collect()
}
