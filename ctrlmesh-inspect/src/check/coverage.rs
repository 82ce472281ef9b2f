//! Checks that an operator's shards divide the cluster: each object is in exactly one, and each pod in at most one.
//!
//! Selectors only compare against the values that they list. So trying each listed value, one that is
//! not listed, and none, tries every case.

use std::collections::{BTreeMap, BTreeSet};

use ctrlmesh_api::hash::{BUCKETS, ComputedKeys, HASHES};
use ctrlmesh_api::resource::names::{ANY, ResourcePattern};
use ctrlmesh_api::resource::{ShardLimitSpec, ShardingConfig, covered_resources, keys, title};
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_wire::cluster::HOME;
use ctrlmesh_wire::problem::ValidationProblems;
use ctrlmesh_wire::selector::{LabelRequirement, LabelSelector, Labels};
use kube::ResourceExt;

/// Combinations of labels multiply, so only this many are tried.
const MAX_LABEL_SETS: usize = 256;
/// Stands for a value that no selector lists, and none can.
const OTHER: &str = ComputedKeys::UNLISTED;

/// A shard with its selectors parsed into requirements.
struct ShardSelectors {
    config: ShardingConfig,
    /// The resource to report on: the shard, or the root that stands for it.
    written_as: String,
    /// The requirements of `spec.selector`.
    pods: Vec<LabelRequirement>,
    /// For each of `spec.limits`, the resources that it names and the requirements of its selector.
    limits: Vec<(Vec<ResourcePattern>, Vec<LabelRequirement>)>,
}

/// Warns of shards that select the same pod, that overlap, or that leave a gap.
pub(super) fn examine(resources: &PolicyResources, problems: &mut ValidationProblems) {
    let shards: Vec<_> =
        resources.planned_shards().into_iter().map(|it| ShardSelectors::new(it, resources)).collect();
    for (index, shard) in shards.iter().enumerate() {
        if let Some(earlier) = shards.iter().take(index).find(|earlier| shard.shares_a_pod_with(earlier)) {
            problems.on(&shard.written_as).child("spec.selector").warn(format!(
                "{} and {} can select the same pod, whose requests would all be refused",
                title(&earlier.config),
                title(&shard.config)
            ));
        }
    }
    for siblings in by_operator(&shards) {
        examine_operator(&siblings, problems);
    }
}

impl ShardSelectors {
    fn new(config: ShardingConfig, resources: &PolicyResources) -> Self {
        let requirements =
            |it: &Option<LabelSelector>| it.iter().flat_map(LabelSelector::requirements).collect();
        let written_as = match config.labels().get(keys::AUTO_SHARDING_ROOT) {
            Some(root) if !resources.shards.contains(&config) => format!("ShardingConfig/{root}"),
            _ => title(&config),
        };
        let limits =
            config.spec.limits.iter().map(|it| (covered_resources(it), requirements(&it.selector))).collect();
        Self { written_as, pods: requirements(&config.spec.selector), limits, config }
    }

    /// Whether one pod could match both shards' selectors. Selectors on unrelated keys are taken to be for different
    /// workloads.
    fn shares_a_pod_with(&self, other: &Self) -> bool {
        let (mine, theirs) = (keys_of(&self.pods), keys_of(&other.pods));
        let both = || self.pods.iter().chain(&other.pods);
        let can_hold = |key: &&str| {
            let on_key = || both().filter(|it| it.key == *key);
            candidates(on_key()).into_iter().any(|value| on_key().all(|it| it.holds(value)))
        };
        self.config.metadata.namespace == other.config.metadata.namespace
            && (mine.is_subset(&theirs) || theirs.is_subset(&mine))
            && mine.union(&theirs).all(can_hold)
    }

    fn requirements_on(&self, resource: &ResourcePattern, cluster: &str) -> Vec<&LabelRequirement> {
        self.limits_on(resource, cluster).flatten().collect()
    }

    fn limits_on(
        &self,
        resource: &ResourcePattern,
        cluster: &str,
    ) -> impl Iterator<Item = &Vec<LabelRequirement>> {
        let covers = move |it: &ResourcePattern| {
            (it.group == ANY || it.group == resource.group)
                && (it.resource == ANY || it.resource == resource.resource)
        };
        let is_here = move |it: &ShardLimitSpec| {
            it.clusters.is_empty() || it.clusters.iter().any(|it| it == ANY || it == cluster)
        };
        let limits = self.config.spec.limits.iter().zip(&self.limits).filter(move |(it, _)| is_here(it));
        limits.filter(move |(_, (targets, _))| targets.iter().any(covers)).map(|(_, (_, it))| it)
    }
}

/// Groups the shards by the operator that they belong to.
fn by_operator(shards: &[ShardSelectors]) -> Vec<Vec<&ShardSelectors>> {
    let mut by_operator: Vec<Vec<&ShardSelectors>> = Vec::new();
    for shard in shards {
        let related = by_operator
            .extract_if(.., |siblings| siblings.iter().any(|it| it.config.is_sibling_of(&shard.config)));
        let siblings = related.flatten().chain([shard]).collect();
        by_operator.push(siblings);
    }
    by_operator
}

/// Reports each pair of shards that overlap, and the first gap, with an object that shows it.
fn examine_operator(siblings: &[&ShardSelectors], problems: &mut ValidationProblems) {
    let limited = siblings.iter().flat_map(|it| &it.limits).flat_map(|(targets, _)| targets);
    let mut overlaps = BTreeMap::new();
    let mut gap = None;
    let clusters = clusters(siblings);
    for (resource, cluster) in
        BTreeSet::from_iter(limited.flat_map(|it| clusters.iter().map(move |cluster| (it, *cluster))))
    {
        let needs: Vec<_> = siblings.iter().map(|shard| shard.requirements_on(resource, cluster)).collect();
        // Where no limit applies, every shard is meant to see everything.
        if siblings.iter().all(|shard| shard.limits_on(resource, cluster).next().is_none()) {
            continue;
        }
        let place = match cluster {
            _ if clusters.len() == 1 => String::new(),
            OTHER => " in the clusters that no shard lists".to_owned(),
            name => format!(" in cluster {name:?}"),
        };
        for labels in samples(&needs.concat(), cluster) {
            let holds = |it: &&LabelRequirement| it.holds(labels.get(&it.key).map(String::as_str));
            let mut owners =
                siblings.iter().zip(&needs).filter(|(_, it)| it.iter().all(holds)).map(|(it, _)| it);
            let Some(first) = owners.next() else {
                gap.get_or_insert_with(|| describe(resource, &labels, &needs) + &place);
                continue;
            };
            for second in owners {
                let pair = (&second.written_as, title(&first.config), title(&second.config));
                overlaps.entry(pair).or_insert_with(|| describe(resource, &labels, &needs) + &place);
            }
        }
    }
    for ((object, first, second), example) in overlaps {
        let message = format!("{first} and {second} overlap: both would reconcile {example}");
        problems.on(object).child("spec").warn(message);
    }
    if let (Some(example), Some(last)) = (gap, siblings.last()) {
        let message = format!("this operator's shards leave a gap: none of them sees {example}");
        problems.on(&last.written_as).child("spec").warn(message);
    }
}

/// The clusters to check: the pod's own, those that the shards name, and "any other" if a shard selects such
/// clusters.
fn clusters<'a>(siblings: &[&'a ShardSelectors]) -> BTreeSet<&'a str> {
    let listed = siblings.iter().flat_map(|it| &it.config.spec.limits).flat_map(|it| &it.clusters);
    let keyed = || {
        siblings.iter().flat_map(|it| &it.limits).flat_map(|(_, it)| it).filter(|it| it.key == keys::CLUSTER)
    };
    let other = keyed().any(|it| it.holds(Some(OTHER))).then_some(OTHER);
    let named = listed.chain(keyed().flat_map(|it| &it.values)).map(String::as_str).filter(|it| *it != ANY);
    named.chain([HOME]).chain(other).collect()
}

fn keys_of<'a>(requirements: impl IntoIterator<Item = &'a LabelRequirement>) -> BTreeSet<&'a str> {
    requirements.into_iter().map(|it| it.key.as_str()).collect()
}

/// The values to try for one label: each that `requirements` list, one that they do not, and none.
fn candidates<'a>(requirements: impl Iterator<Item = &'a LabelRequirement>) -> BTreeSet<Option<&'a str>> {
    requirements
        .flat_map(|it| &it.values)
        .map(|value| Some(value.as_str()))
        .chain([None, Some(OTHER)])
        .collect()
}

/// The labels, computed ones included, of one object for each case that `requirements` can tell apart.
fn samples<'a>(
    requirements: &[&'a LabelRequirement],
    cluster: &'a str,
) -> impl Iterator<Item = Labels> + use<'a> {
    let on = |key| requirements.iter().copied().filter(move |it| it.key == key);
    let mut label_sets = vec![Labels::new()];
    for key in keys_of(requirements.iter().copied()).into_iter().filter(|key| !keys::COMPUTED.contains(key)) {
        let with = |labels: &Labels, value: Option<&str>| {
            labels.clone().into_iter().chain(value.map(|value| (key.to_owned(), value.to_owned()))).collect()
        };
        let values = candidates(on(key));
        let combinations =
            label_sets.iter().flat_map(|labels| values.iter().map(|value| with(labels, *value)));
        label_sets = combinations.take(MAX_LABEL_SETS).collect();
    }
    let listed: BTreeSet<&str> = on(keys::NAMESPACE).flat_map(|it| &it.values).map(String::as_str).collect();
    let hashes = if on(keys::SHARD_HASH).next().is_some() { HASHES } else { 1 };
    let buckets = if on(keys::BUCKET).next().is_some() { BUCKETS } else { 1 };
    let cases = ComputedKeys::cases(listed)
        .filter(move |it| it.namespace != OTHER || (it.hash < hashes && it.bucket < buckets));
    let object_buckets = if on(keys::OBJECT_BUCKET).next().is_some() { BUCKETS } else { 1 };
    let cases =
        cases.flat_map(move |keys| (0..object_buckets).map(move |object_bucket| (keys, object_bucket)));
    cases.flat_map(move |(ComputedKeys { namespace, hash, bucket, .. }, object_bucket)| {
        let values = [
            namespace.to_owned(),
            hash.to_string(),
            bucket.to_string(),
            object_bucket.to_string(),
            "true".to_owned(),
            cluster.to_owned(),
        ];
        let computed = keys::COMPUTED.map(str::to_owned).into_iter().zip(values);
        label_sets.clone().into_iter().map(move |labels| labels.into_iter().chain(computed.clone()).collect())
    })
}

/// Describes a sample object, as in `pods in namespace "shop" with no label tier`.
fn describe(resource: &ResourcePattern, labels: &Labels, needs: &[Vec<&LabelRequirement>]) -> String {
    let keys = keys_of(needs.iter().flatten().copied());
    let value = |key| labels.get(key).map_or("", String::as_str);
    let what = if resource.resource == ANY { "objects" } else { &resource.resource };
    let place = match value(keys::NAMESPACE) {
        OTHER if keys.contains(keys::BUCKET) && keys.contains(keys::SHARD_HASH) => {
            format!(" in namespaces of hash {} and bucket {}", value(keys::SHARD_HASH), value(keys::BUCKET))
        }
        OTHER if keys.contains(keys::BUCKET) => format!(" in namespaces of bucket {}", value(keys::BUCKET)),
        OTHER if keys.contains(keys::SHARD_HASH) => {
            format!(" in namespaces of hash {}", value(keys::SHARD_HASH))
        }
        OTHER if keys.contains(keys::NAMESPACE) => " in the namespaces that no shard lists".to_owned(),
        OTHER => String::new(),
        name => format!(" in namespace {name:?}"),
    };
    let labelled =
        keys.iter().filter(|key| !keys::COMPUTED.contains(key)).map(|key| match labels.get(*key) {
            Some(value) => format!(" with the label {key}={value}"),
            None => format!(" with no label {key}"),
        });
    let bucket = keys
        .contains(keys::OBJECT_BUCKET)
        .then(|| format!(" of object bucket {}", value(keys::OBJECT_BUCKET)));
    format!("{what}{}{place}{}", bucket.unwrap_or_default(), labelled.collect::<Vec<_>>().join(" and"))
}
