//! `ctrlmesh shards`: says which shard owns which of the cluster's namespaces, and what an edit would move.

use std::collections::{BTreeMap, BTreeSet};

use ctrlmesh_api::hash::BUCKETS;
use ctrlmesh_api::resource::names::ResourcePattern;
use ctrlmesh_api::resource::{ShardingConfig, ShardingConfigSpec, covered_resources, keys};
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_policy::shard::Shard;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::LabelSelector;
use kube::ResourceExt;
use serde::Serialize;

use crate::explain::ShardVisibility;

/// How the shards of one operator divide the namespaces.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NamespaceOwnership {
    /// The namespace of the ShardingConfigs.
    pub namespace: String,
    /// What the shards have in common that makes them one operator's: `root NAME`, `lock NAME`, or nothing.
    pub operator: String,
    /// The namespaces of each shard.
    pub shards: Vec<ShardNamespaces>,
    /// The namespaces that no shard sees.
    pub unowned: Vec<String>,
    /// The namespaces that several shards own, so that two leaders reconcile them.
    pub contested: Vec<String>,
}

/// The namespaces that one shard sees.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ShardNamespaces {
    /// The ShardingConfig's name.
    pub name: String,
    /// The namespaces in which it sees all that its limits cover.
    pub owns: BTreeSet<String>,
    /// The namespaces in which it sees only some of the resources, or only objects with certain labels or buckets.
    pub partly: BTreeSet<String>,
    /// Its object buckets, if it is divided by object.
    #[serde(rename = "objectBuckets", skip_serializing_if = "Option::is_none")]
    pub object_buckets: Option<BTreeSet<u32>>,
    /// What it has to work on, as far as that is known.
    #[serde(flatten)]
    pub load: ShardLoad,
}

/// What one shard has to work on. A figure that is not known is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShardLoad {
    /// Its objects of the divided resources, without those that every shard sees.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objects: Option<u64>,
    /// Their size as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Its pods' requests in about the last minute, without those for Leases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_second: Option<f64>,
}

/// Namespaces that an edit would move from the same shards to the same shards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NamespaceMove {
    /// The shards that would stop seeing them.
    pub from: Vec<String>,
    /// The shards that would start to see them.
    pub to: Vec<String>,
    /// The names of the namespaces.
    pub namespaces: Vec<String>,
}

/// The shards that `resources` plan, by their namespace and [`NamespaceOwnership::operator`].
pub(crate) fn shards_by_operator(
    resources: &PolicyResources,
) -> BTreeMap<(String, String), Vec<ShardingConfig>> {
    let mut operators = BTreeMap::<_, Vec<_>>::new();
    let mut planned = resources.planned_shards();
    // By length first, so that db-10-normal follows db-9-normal.
    planned.sort_by_key(|it| (it.name_any().len(), it.name_any()));
    for config in planned {
        let root = config.labels().get(keys::AUTO_SHARDING_ROOT).map(|root| format!("root {root}"));
        let operator = root.or_else(|| config.spec.lock().map(|lock| format!("lock {lock}")));
        let key = (config.namespace().unwrap_or_default(), operator.unwrap_or_default());
        operators.entry(key).or_default().push(config);
    }
    operators
}

/// Says who owns each of `namespaces`, once for each operator that `resources` shard.
pub fn ownerships(resources: &PolicyResources, namespaces: &[String]) -> Vec<NamespaceOwnership> {
    let ownerships = shards_by_operator(resources).into_iter().map(|((namespace, operator), configs)| {
        let shards: Vec<_> = configs.iter().map(|config| shard_namespaces(config, namespaces)).collect();
        let those =
            |test: &dyn Fn(&String) -> bool| namespaces.iter().filter(|it| test(it)).cloned().collect();
        let unowned = those(&|name| !shards.iter().any(|it| it.sees(name)));
        let contested = those(&|name| shards.iter().filter(|it| it.owns.contains(name)).count() > 1);
        NamespaceOwnership { namespace, operator, shards, unowned, contested }
    });
    ownerships.collect()
}

/// The namespaces that are not seen by the same shards `before` and `after`.
pub fn moves(
    before: &[NamespaceOwnership],
    after: &[NamespaceOwnership],
    namespaces: &[String],
) -> Vec<NamespaceMove> {
    let seen_by = |ownerships: &[NamespaceOwnership], name: &str| -> BTreeSet<_> {
        let shards =
            ownerships.iter().flat_map(|it| it.shards.iter().map(move |shard| (&it.namespace, shard)));
        shards
            .filter(|(_, shard)| shard.sees(name))
            .map(|(home, it)| (home.clone(), it.name.clone()))
            .collect()
    };
    let mut moves = BTreeMap::<_, Vec<_>>::new();
    for name in namespaces {
        let (old, new) = (seen_by(before, name), seen_by(after, name));
        let only = |these: &BTreeSet<(String, String)>, not| -> Vec<_> {
            these.difference(not).map(|(_, shard)| shard.clone()).collect()
        };
        if old != new {
            moves.entry((only(&old, &new), only(&new, &old))).or_default().push(name.clone());
        }
    }
    moves.into_iter().map(|((from, to), namespaces)| NamespaceMove { from, to, namespaces }).collect()
}

/// How many object buckets do not have the same shards `before` and `after`. `None` if nothing is divided by object.
pub fn moved_object_buckets(before: &[NamespaceOwnership], after: &[NamespaceOwnership]) -> Option<usize> {
    let owners = |ownerships: &[NamespaceOwnership]| -> BTreeSet<_> {
        let shards =
            ownerships.iter().flat_map(|it| it.shards.iter().map(move |shard| (&it.namespace, shard)));
        let buckets = shards.flat_map(|(home, shard)| {
            shard
                .object_buckets
                .iter()
                .flatten()
                .map(move |bucket| (*bucket, home.clone(), shard.name.clone()))
        });
        buckets.collect()
    };
    let (old, new) = (owners(before), owners(after));
    let moved: BTreeSet<_> = old.symmetric_difference(&new).map(|(bucket, ..)| bucket).collect();
    (!old.is_empty() || !new.is_empty()).then_some(moved.len())
}

impl ShardNamespaces {
    fn sees(&self, namespace: &str) -> bool {
        self.owns.contains(namespace) || self.partly.contains(namespace)
    }
}

fn shard_namespaces(config: &ShardingConfig, namespaces: &[String]) -> ShardNamespaces {
    // What every shard sees, because it is shared or beside the pods, does not make a shard the owner of a namespace.
    let unshared = ShardingConfigSpec { shared: Vec::new(), ..config.spec.clone() };
    let shard = Shard::new(&config.name_any(), &unshared, "");
    let limited: Vec<_> = config.spec.limits.iter().flat_map(covered_resources).collect();
    let requirements =
        config.spec.limits.iter().flat_map(|it| &it.selector).flat_map(LabelSelector::requirements);
    let on_object: Vec<_> = requirements.filter(|it| it.key == keys::OBJECT_BUCKET).collect();
    let buckets =
        (0..BUCKETS).filter(|bucket| on_object.iter().all(|it| it.holds(Some(&bucket.to_string()))));
    let mut shard_namespaces = ShardNamespaces {
        object_buckets: shard.is_by_object().then(|| buckets.collect()),
        name: config.name_any(),
        owns: BTreeSet::new(),
        partly: BTreeSet::new(),
        load: ShardLoad::default(),
    };
    for namespace in namespaces {
        let visibilities: Vec<_> =
            limited.iter().map(|target| visibility(&shard, target, namespace)).collect();
        if visibilities.iter().all(|it| *it == ShardVisibility::All) {
            shard_namespaces.owns.insert(namespace.clone());
        } else if visibilities.iter().any(|it| *it != ShardVisibility::None) {
            shard_namespaces.partly.insert(namespace.clone());
        }
    }
    shard_namespaces
}

fn visibility(shard: &Shard, target: &ResourcePattern, namespace: &str) -> ShardVisibility {
    let view = shard.view(&RequestInfo {
        group: target.group.clone(),
        resource: target.resource.clone(),
        namespace: namespace.to_owned(),
        ..RequestInfo::to(Verb::List)
    });
    if view.is_of_foreign_namespace() {
        ShardVisibility::None
    } else if view.divides_objects() || view.label_selector().is_some() {
        ShardVisibility::Some
    } else {
        ShardVisibility::All
    }
}
