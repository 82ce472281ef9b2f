//! The agent beside HAProxy and nginx: in front of the apiserver, and of a server that replays its answers.

mod chart;
mod load;
mod proxy;
mod table;

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use ctrlmesh_tests::{Backend, Cluster};

use self::proxy::{ProxyKind, ProxyUnderTest};
use self::table::{Baseline, ComparisonTable};
use crate::figures::MissedTargets;
use crate::replay::{self, RecordedReplies, capture};
use crate::wire::Encoding;
use crate::{objects, policy, populate};

const PODS: &str = "/api/v1/pods";
const REPLAYED_LIST_SIZE: usize = 64 << 20;

/// How many rounds there are, and how much of each load makes one.
struct RoundSizes {
    count: usize,
    gets: usize,
    events: usize,
    lists: usize,
}

pub async fn run(disk: &Path, chart: &Path, count: usize, targets: &mut MissedTargets) -> Result<()> {
    let cluster = Cluster::start().await?;
    let admin = cluster.admin();
    populate::with_pods(&cluster, 16 * populate::NAMESPACES).await?;
    // In the shard, so that the agent has to pass on each event.
    let mut candidates = (0..).map(|number| format!("shop-{number}"));
    let namespace = candidates.find(|it| policy::is_in_lower_half(it)).context("the shard is empty")?;
    cluster.ensure_namespace(&namespace).await?;
    admin.create(objects::settings(&namespace, "settings")).await?;
    let object = format!("/api/v1/namespaces/{namespace}/configmaps/settings");

    let rounds = RoundSizes { count, gets: 500, events: 300, lists: 3 };
    let table = on_one_thread(compare(&cluster, cluster.address(), &object, &rounds, disk))?;
    table.report("Apiserver", targets);
    fs::write(chart, chart::draw(&table)).with_context(|| format!("cannot write {}", chart.display()))?;

    let mut replies = RecordedReplies::new();
    replies.insert((object.clone(), Encoding::Json), capture(&admin, &object, Encoding::Json).await?);
    for encoding in Encoding::BOTH {
        let list = encoding.inflate(&capture(&admin, PODS, encoding).await?, REPLAYED_LIST_SIZE)?;
        replies.insert((PODS.to_owned(), encoding), list);
    }
    let server = replay::start(&cluster, replies).await?;
    let rounds = RoundSizes { count, gets: 1_500, events: 0, lists: 1 };
    on_one_thread(compare(&cluster, server.address(), &object, &rounds, disk))?.report("Replayed", targets);
    Ok(())
}

/// A client that hands its requests from thread to thread would add more jitter than the proxies do.
fn on_one_thread<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::task::block_in_place(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
    })
}

async fn compare(
    cluster: &Cluster,
    server: SocketAddr,
    object: &str,
    rounds: &RoundSizes,
    disk: &Path,
) -> Result<ComparisonTable> {
    let unmeshed = cluster.pod(Backend::Auto).apiserver(server).quiet().create().await?;
    let direct = unmeshed.client()?.connect().await?;
    let mut all = Vec::new();
    for kind in ProxyKind::COMPARED.into_iter().chain([ProxyKind::AgentFilteringAndCharging]) {
        all.push(ProxyUnderTest::start(kind, cluster, server, disk).await?);
    }
    let (compared, mut table) = (&all[..ProxyKind::COMPARED.len()], ComparisonTable::default());
    let is_apiserver = server == cluster.address();
    load::gets(&all, &direct, object, 100).await?;
    let memory = |field| compared.iter().map(|it| it.memory_mib(field)).collect::<Result<Vec<_>>>();
    let (anonymous, resident) = (memory("RssAnon")?, memory("VmRSS")?);

    for _ in 0..rounds.count {
        let gets = load::gets(&all, &direct, object, rounds.gets).await?;
        table.add("CPU for a 1 KB GET, µs", Baseline::BestPeerUncharged, &all, gets.iter().map(|it| it.cpu));
        let (cpu, speed): (Vec<_>, Vec<_>) =
            load::concurrent_gets(compared, object, rounds.gets).await?.into_iter().unzip();
        table.add(
            &format!("CPU for one of {} GETs at once, µs", load::AT_ONCE),
            Baseline::BestPeer,
            compared,
            cpu,
        );
        if is_apiserver {
            let events = load::events(compared, &direct, object, rounds.events).await?;
            table.add("CPU for a watch event, µs", Baseline::BestPeer, compared, events);
        } else {
            table.add("Thousands of those a second", Baseline::None, compared, speed);
        }
        table.add(
            "Latency added at p50, µs",
            Baseline::Haproxy,
            compared,
            gets.iter().map(|it| it.added_p50),
        );
        table.add(
            "Latency added at p99, µs",
            Baseline::Haproxy,
            compared,
            gets.iter().map(|it| it.added_p99),
        );
        for encoding in Encoding::BOTH {
            let (lists, name) =
                (load::lists(&all, &direct, (PODS, encoding), rounds.lists).await?, encoding.name());
            let (cpu, speed) = (lists.iter().map(|it| it.cpu), lists.iter().map(|it| it.gb_a_second));
            table.add(&format!("CPU for a {name} list, s/GB"), Baseline::BestPeerUnfiltered, &all, cpu);
            if !is_apiserver {
                table.add(&format!("GB of that {name} a second"), Baseline::None, &all, speed);
            }
        }
    }
    if is_apiserver {
        table.add("Anonymous memory before the rounds, MiB", Baseline::None, compared, anonymous);
        table.add("Resident memory before the rounds, MiB", Baseline::None, compared, resident);
    }
    Ok(table)
}
