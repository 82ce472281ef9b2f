//! The example operator's memory and time to sync in shards of namespaces, and the apiserver's CPU for that.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ctrlmesh_api::hash::namespace_labels;
use ctrlmesh_tests::operator::OperatorProcess;
use ctrlmesh_tests::sandbox::CHECKOUT;
use ctrlmesh_tests::{Backend, Client, Cluster, Pod, eventually, json};

use crate::figures::{MIB, Measurements, MissedTargets, rounded};
use crate::sharded_pods;

const ROUNDS: usize = 3;
const OBJECTS_A_NAMESPACE: usize = 50;
/// In each round, one object in this many is updated.
const UPDATE_ONE_IN: usize = 100;
/// Every operator is told that this is its pod's name, and finds each Widget signed so: none has anything to write.
const SIGNATURE: &str = "widget-operator";
const WIDGETS: &str = "/apis/example.com/v1/widgets";
/// What controller-runtime logs once its cache is full.
pub const SYNCED: &str = "Starting workers";

/// What eight default shards may cost the apiserver at start-up, as a multiple of the operator outside the mesh.
const MAX_FOR_EIGHT_SHARDS: f64 = 2.5;

/// What keeps other shards' objects from an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Filter {
    Default,
    /// With a policy file, the apiserver sends every object to each shard.
    AgentAlone,
    Labels,
}

/// One way to run the operator, and its figures.
#[derive(Default)]
struct ShardingSetup {
    /// `None` if it runs outside the mesh.
    filter: Option<Filter>,
    pods: Vec<Pod>,
    mib: Measurements,
    sync_seconds: Measurements,
    apiserver_seconds: Measurements,
    update_millis: Measurements,
    sent: u64,
}

pub async fn run(objects: usize, targets: &mut MissedTargets) -> Result<()> {
    ensure!(objects >= 8 * OBJECTS_A_NAMESPACE, "8 shards need {} objects or more", 8 * OBJECTS_A_NAMESPACE);
    let cluster = Cluster::start().await?;
    populate(&cluster, objects).await?;
    let manager = cluster.labelling_manager(&["widgets.example.com"], &["list", "patch"], 50).await?;
    let mut setups = vec![ShardingSetup {
        pods: vec![cluster.pod(Backend::Auto).create().await?],
        ..ShardingSetup::default()
    }];
    for shards in [2, 4, 8] {
        setups.push(ShardingSetup::sharded(&cluster, Filter::Default, shards).await?);
    }
    for filter in [Filter::AgentAlone, Filter::Labels] {
        setups.push(ShardingSetup::sharded(&cluster, filter, 8).await?);
    }
    for _ in 0..ROUNDS {
        for setup in &mut setups {
            setup.measure(&cluster, objects).await?;
        }
    }
    manager.kill();
    std::mem::forget(manager);

    println!("The example operator on {objects} Widgets in {} namespaces\n", namespaces(objects));
    println!(
        "| Shards | Filter | Largest operator, MiB | Slowest sync, s | Objects sent | Apiserver CPU to sync all, s | Apiserver CPU for an update, ms |"
    );
    println!("|---|---|---|---|---|---|---|");
    for ShardingSetup { filter, pods, mib, sync_seconds, apiserver_seconds, update_millis, sent } in &setups {
        if (pods.len(), *filter) == (8, Some(Filter::Default)) {
            let ratio = apiserver_seconds.median() / setups[0].apiserver_seconds.median();
            targets.at_most("eight default shards, over no mesh", ratio, MAX_FOR_EIGHT_SHARDS);
        }
        let filter = filter.map_or("No mesh".to_owned(), |it| format!("{it:?}"));
        let (shards, mib) = (pods.len(), rounded(mib.median()));
        println!(
            "| {shards} | {filter} | {mib} | {sync_seconds} | {sent} | {apiserver_seconds} | {update_millis} |"
        );
    }
    println!(
        "\nThe median of {ROUNDS} interleaved rounds, with the range. Memory is the peak up to the sync."
    );
    println!("Shards start one after another, so each has the cores to itself, as on a node of its own.");
    Ok(())
}

impl ShardingSetup {
    async fn sharded(cluster: &Cluster, filter: Filter, shards: usize) -> Result<Self> {
        let mode = if filter == Filter::Labels { "Labels" } else { "Agent" };
        let spec = sharded_pods::root(shards, mode, &["widgets.example.com".to_owned()]);
        let pods = match filter {
            Filter::AgentAlone => sharded_pods::with_policy_file(cluster, &spec).await?,
            Filter::Default | Filter::Labels => sharded_pods::managed(cluster, &spec).await?,
        };
        Ok(Self { filter: Some(filter), pods, ..Self::default() })
    }

    async fn measure(&mut self, cluster: &Cluster, objects: usize) -> Result<()> {
        let (before, cpu) = (self.filtered().await?, cluster.apiserver_cpu_time()?);
        let (mut operators, mut slowest, mut largest) = (Vec::new(), Duration::ZERO, 0);
        for pod in &self.pods {
            let (operator, took) = sync(pod).await?;
            (slowest, largest) = (slowest.max(took), largest.max(operator.memory("VmHWM")?));
            operators.push(operator);
        }
        self.apiserver_seconds.add((cluster.apiserver_cpu_time()? - cpu).as_secs_f64());
        self.sync_seconds.add(slowest.as_secs_f64());
        self.mib.add(largest as f64 / MIB);
        self.sent = self.sent_since(before, objects).await?;

        let (before, cpu) = (self.filtered().await?, cluster.apiserver_cpu_time()?);
        let updates = update(&cluster.admin().connect().await?, objects).await?;
        eventually("the updates have arrived", || self.sent_since(before, updates)).await?;
        self.update_millis.add((cluster.apiserver_cpu_time()? - cpu).as_secs_f64() * 1e3 / updates as f64);

        for operator in operators {
            ensure!(operator.stop().await?.success(), "an operator did not stop cleanly");
            ensure!(!operator.log().contains("reconciled"), "an operator wrote, which spoils the figures");
            // To drop it would print its log.
            std::mem::forget(operator);
        }
        Ok(())
    }

    /// Returns how many Widgets the agents of this setup have kept, and how many they have dropped.
    async fn filtered(&self) -> Result<[u64; 2]> {
        sharded_pods::filtered(if self.filter.is_some() { &self.pods } else { &[] }, "widgets").await
    }

    /// How many objects the apiserver has sent for `count`. Fails unless the shards have kept that many in all.
    async fn sent_since(&self, before: [u64; 2], count: usize) -> Result<u64> {
        let ([kept, dropped], count) = (self.filtered().await?, count as u64);
        let (kept, dropped) = (kept - before[0], dropped - before[1]);
        let foreign = count * (self.pods.len() as u64 - 1);
        let is_right = match self.filter {
            None => true,
            Some(Filter::Default) => kept == count && dropped <= foreign,
            Some(Filter::AgentAlone) => (kept, dropped) == (count, foreign),
            Some(Filter::Labels) => (kept, dropped) == (count, 0),
        };
        ensure!(is_right, "of {count} objects, {} shards kept {kept} and dropped {dropped}", self.pods.len());
        Ok(count + dropped)
    }
}

/// Starts the operator, and says how long it takes to lead and to fill its cache.
async fn sync(pod: &Pod) -> Result<(OperatorProcess, Duration)> {
    let began = Instant::now();
    let operator = OperatorProcess::start(pod.command("widget-operator-v1").env("POD_NAME", SIGNATURE))?;
    while !operator.log().contains(SYNCED) {
        ensure!(began.elapsed() < ctrlmesh_tests::WAIT_TIMEOUT, "the operator did not sync");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok((operator, began.elapsed()))
}

pub async fn define_widgets(admin: &Client) -> Result<()> {
    let definition = std::fs::read(Path::new(CHECKOUT).join("examples/operator/deploy/crd.yaml"))?;
    admin.create(serde_saphyr::from_slice(&definition)?).await?;
    eventually("Widgets are served", || admin.read(format!("{WIDGETS}?resourceVersion=0"))).await.map(drop)
}

/// The apiserver makes one Widget, as it is after an operator and the backfill have been over it. Copies of that
/// go straight into etcd, which takes seconds where the apiserver would take minutes.
async fn populate(cluster: &Cluster, objects: usize) -> Result<()> {
    let admin = cluster.admin().connect().await?;
    define_widgets(&admin).await?;
    for number in 0..namespaces(objects) {
        let metadata = json!({"name": place(number, objects).0});
        admin.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
    }
    let (namespace, name) = place(0, objects);
    let metadata = json!({"namespace": namespace, "name": name, "labels": namespace_labels(&namespace)});
    let spec = json!({"message": "hello ".repeat(100)});
    admin
        .create(json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec}))
        .await?;
    let status = json!({"status": {"observedGeneration": 1, "reconciledBy": SIGNATURE}});
    let mut original = admin.merge(path(0, objects) + "/status?fieldManager=operator", status).await?;
    original["metadata"]["resourceVersion"] = json!("");

    let copies = (1..objects).map(|number| {
        let (mut widget, (namespace, name)) = (original.clone(), place(number, objects));
        let key = format!("/registry/example.com/widgets/{namespace}/{name}");
        let metadata = &mut widget["metadata"];
        metadata["uid"] = json!(format!("00000000-0000-4000-8000-{number:012x}"));
        metadata["labels"] = json!(namespace_labels(&namespace));
        (metadata["namespace"], metadata["name"]) = (json!(namespace), json!(name));
        (key, widget)
    });
    cluster.put_in_etcd(copies).await?;
    let last = path(objects - 1, objects) + "?resourceVersion=0";
    eventually("the apiserver has cached them all", || admin.read(&last)).await.map(drop)
}

/// Changes an annotation of some Widgets, and returns of how many.
async fn update(admin: &Client, objects: usize) -> Result<usize> {
    let patch = json!({"metadata": {"annotations": {"touched": ctrlmesh_tests::sandbox::unique("round")}}});
    let count = objects.div_ceil(UPDATE_ONE_IN);
    for number in 0..count {
        admin.merge(path(number, objects), patch.clone()).await?;
    }
    Ok(count)
}

fn namespaces(objects: usize) -> usize {
    objects / OBJECTS_A_NAMESPACE
}

/// The namespace and name of an object.
fn place(number: usize, objects: usize) -> (String, String) {
    (format!("team-{}", number % namespaces(objects) + 1), format!("widget-{number}"))
}

fn path(number: usize, objects: usize) -> String {
    let (namespace, name) = place(number, objects);
    format!("/apis/example.com/v1/namespaces/{namespace}/widgets/{name}")
}
