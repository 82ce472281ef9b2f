//! `ctrlmesh shards`: measures each shard's load. Requests come from the agents' reports, and objects from lists that
//! the command makes itself, so neither costs an agent anything.

use std::collections::{BTreeMap, BTreeSet};

use ctrlmesh_api::hash::ComputedKeys;
use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{ShardingConfig, covered_resources, keys};
use ctrlmesh_api::root;
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use ctrlmesh_handover::report::AgentReport;
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_policy::shard::{Shard, ShardView};
use ctrlmesh_wire::group_resource::GroupResource;
use ctrlmesh_wire::owner::OwnerRef;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::Labels;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::Value;

use crate::ownership::{NamespaceOwnership, ShardLoad, shards_by_operator};

/// Adds up the objects of each shard, from lists of the divided resources.
pub struct ObjectCounter {
    /// For each resource to list, the shards that divide it.
    views: BTreeMap<GroupResource, Vec<(ShardKey, ShardView)>>,
    /// The objects and bytes so far.
    counts: BTreeMap<ShardKey, (u64, u64)>,
}

/// A shard's namespace and name.
type ShardKey = (String, String);

impl ObjectCounter {
    /// A counter for the shards that `resources` plan. `snapshots` say what their operators watch.
    pub fn new(resources: &PolicyResources, snapshots: &[NamespaceSnapshot]) -> Self {
        let mut views = BTreeMap::<_, Vec<_>>::new();
        for ((home, _), configs) in shards_by_operator(resources) {
            let snapshot = snapshots.iter().find(|it| it.name == home);
            let mut wanted = snapshot.map(|it| watched(it, resources, &configs)).unwrap_or_default();
            wanted.extend(configs.iter().flat_map(named));
            for config in &configs {
                let shard = Shard::new(&config.name_any(), &config.spec, &home);
                for resource in &wanted {
                    let (group, plural) = (resource.group.clone(), resource.plural.clone());
                    let view =
                        shard.view(&RequestInfo { group, resource: plural, ..RequestInfo::to(Verb::List) });
                    if !view.is_shared(ComputedKeys::UNLISTED, ComputedKeys::UNLISTED) {
                        views
                            .entry(resource.clone())
                            .or_default()
                            .push(((home.clone(), config.name_any()), view));
                    }
                }
            }
        }
        Self { views, counts: BTreeMap::new() }
    }

    /// The resources to list: those that a limit names, and those that a `*` covers and the operator watches.
    pub fn resources(&self) -> Vec<GroupResource> {
        self.views.keys().cloned().collect()
    }

    /// Counts one page of a list of `resource`.
    pub fn add(&mut self, resource: &GroupResource, objects: &[Value]) {
        let objects = Vec::from_iter(objects.iter().map(|object| {
            let metadata = &object["metadata"];
            let [namespace, name] =
                ["namespace", "name"].map(|key| metadata[key].as_str().unwrap_or_default());
            let labels = Labels::deserialize(&metadata["labels"]).unwrap_or_default();
            let owner = OwnerRef::main(Vec::deserialize(&metadata["ownerReferences"]).unwrap_or_default());
            (namespace, name, owner, labels, object.to_string().len() as u64)
        }));
        for (shard, view) in self.views.get(resource).into_iter().flatten() {
            let (count, bytes) = self.counts.entry(shard.clone()).or_default();
            for (namespace, name, owner, labels, size) in &objects {
                let is_seen_by_all = view.is_seen_by_all(namespace, name, owner.as_ref());
                if view.sees_object(namespace, name, owner.as_ref())
                    && !is_seen_by_all
                    && view.takes_labels(labels)
                {
                    (*count, *bytes) = (*count + 1, *bytes + size);
                }
            }
        }
    }

    /// Sets the objects and bytes of the shards for which anything has been listed.
    pub fn fill_in(&self, ownership: &mut NamespaceOwnership) {
        for shard in &mut ownership.shards {
            let counts = self.counts.get(&(ownership.namespace.clone(), shard.name.clone()));
            (shard.load.objects, shard.load.bytes) = counts.copied().unzip();
        }
    }
}

/// The resources that the limits of `config` name. A pattern with a `*` is no resource.
fn named(config: &ShardingConfig) -> impl Iterator<Item = GroupResource> {
    let patterns = config.spec.limits.iter().flat_map(covered_resources);
    patterns.filter_map(|it| GroupResource { group: it.group, plural: it.resource }.to_string().parse().ok())
}

/// The resources that the pods of one operator watch. `shards` are its shards, which no pod need hold yet.
fn watched(
    snapshot: &NamespaceSnapshot,
    resources: &PolicyResources,
    shards: &[ShardingConfig],
) -> BTreeSet<GroupResource> {
    let root_name = shards.first().and_then(|it| it.labels().get(keys::AUTO_SHARDING_ROOT));
    let runs_operator = |pod: &&MeshedPod| {
        let mut roots = resources.shards.iter().filter(|it| it.metadata.name.as_ref() == root_name);
        roots.any(|it| root::targets_pod(it, &pod.identity))
            || shards.iter().any(|it| pod.identity.meets(it.spec.selector.as_ref()))
    };
    let reports = snapshot.active_pods().filter(runs_operator).filter_map(|pod| snapshot.report(pod));
    reports.flat_map(|it| &it.recent).flat_map(|it| &it.watched).filter_map(|it| it.parse().ok()).collect()
}

/// Sets the requests a second of each shard that has a pod whose agent reports.
pub fn fill_in_requests(ownership: &mut NamespaceOwnership, snapshots: &[NamespaceSnapshot]) {
    let Some(snapshot) = snapshots.iter().find(|it| it.name == ownership.namespace) else { return };
    let reports: Vec<_> = snapshot.active_pods().filter_map(|pod| snapshot.fresh_report(pod).ok()).collect();
    for shard in &mut ownership.shards {
        let own = reports.iter().filter(|it| it.shard.as_ref() == Some(&shard.name));
        shard.load.requests_per_second = own.filter_map(|it| request_rate(it)).reduce(|sum, it| sum + it);
    }
}

/// An agent of an earlier release reports only its totals since it started.
fn request_rate(report: &AgentReport) -> Option<f64> {
    let recent = report.recent.as_ref().map(|it| (it.requests, it.millis));
    let (requests, millis) = recent.or(report.request_counts.map(|it| (it.requests, it.millis)))?;
    Some(requests as f64 * 1000.0 / millis.max(1000) as f64)
}

/// How many times the mean the largest shard has, of each figure that is known for all. A canary is left out, since it
/// is meant to be small.
pub fn imbalance(ownership: &NamespaceOwnership) -> Vec<(&'static str, f64)> {
    let is_canary = |name: &str| ownership.operator.starts_with("root ") && name.ends_with("-0-canary");
    let loads: Vec<_> = ownership.shards.iter().filter(|it| !is_canary(&it.name)).map(|it| it.load).collect();
    let ratio = |figure: fn(&ShardLoad) -> Option<f64>| {
        let values: Vec<_> = loads.iter().map(figure).collect::<Option<_>>()?;
        let (largest, sum) = (values.iter().copied().fold(0.0, f64::max), values.iter().sum::<f64>());
        (values.len() > 1 && sum > 0.0).then(|| largest * values.len() as f64 / sum)
    };
    let ratios = [
        ("objects", ratio(|it| Some(it.objects? as f64))),
        ("bytes", ratio(|it| Some(it.bytes? as f64))),
        ("requests", ratio(|it| it.requests_per_second)),
    ];
    ratios.into_iter().filter_map(|(figure, ratio)| Some((figure, ratio?))).collect()
}
