//! Picks one object for each case that some shards can tell apart.
//!
//! Resources, names and clusters that are in the same lists of every shard get the same answers. So one of each such
//! class is enough, and the number of samples follows the number of lists and not their lengths.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{BitAnd, Not};

use ctrlmesh_api::hash::ComputedKeys;
use ctrlmesh_api::resource::names::ANY;
use ctrlmesh_wire::cluster::HOME;
use ctrlmesh_wire::request::{RequestInfo, Verb};

use crate::shard::buckets::HashBucketSet;
use crate::shard::rules::CompiledLimit;
use crate::shard::{Shard, ShardView};

/// Stands for every group, resource, name or label value that no shard mentions. It is valid as none of them.
pub(super) const OTHER: &str = "?";

/// The resources that have rules of their own, whatever a shard lists.
const SPECIAL: [(&str, &str); 3] = [("", "namespaces"), ("", "secrets"), ("", "configmaps")];

/// The objects of one resource in one namespace or, if `namespace` is empty, the cluster-scoped one named `key`.
pub(super) struct ObjectSample<'a, const N: usize> {
    pub resource: &'a RequestInfo,
    /// Each shard's view of the resource.
    pub views: &'a [ShardView; N],
    pub namespace: &'a str,
    pub key: &'a str,
    /// The keys that `key` may have. [`OTHER`] has several.
    pub keys: &'a [ComputedKeys<'a>],
}

/// Whether `test` holds in any of the samples that `shards` can tell apart.
pub(super) fn any_sample<const N: usize>(
    shards: [&Shard; N],
    test: impl Fn(&ObjectSample<'_, N>) -> bool,
) -> bool {
    let (resources, names) = (resources(&shards), names(&shards));
    clusters(&shards).into_iter().any(|cluster| {
        resources.iter().any(|&(group, plural)| {
            let list = RequestInfo::to(Verb::List);
            let resource = &RequestInfo { group: group.to_owned(), resource: plural.to_owned(), ..list }
                .in_cluster(cluster);
            let views = &shards.map(|shard| shard.view(resource));
            // A shard does not say whether a resource is cluster-scoped.
            let may_be_cluster_scoped = !SPECIAL.contains(&(group, plural));
            names.iter().any(|(key, keys)| {
                test(&ObjectSample { resource, views, namespace: key, key, keys })
                    || may_be_cluster_scoped
                        && test(&ObjectSample { resource, views, namespace: "", key, keys })
            })
        })
    })
}

/// The shards' own limits, and those of other shards that their ownership depends on.
fn all_limits<'a>(shards: &[&'a Shard]) -> impl Iterator<Item = &'a CompiledLimit> {
    shards.iter().flat_map(|shard| shard.rules.limits.iter().chain(shard.rules.claimed.iter().flatten()))
}

fn clusters<'a>(shards: &[&'a Shard]) -> Vec<&'a str> {
    let keyed = all_limits(shards).flat_map(|it| &it.on_cluster).map(|it| texts(&it.values));
    let shared = shards.iter().flat_map(|it| &it.rules.shared).map(|it| &it.clusters);
    let listed = all_limits(shards).map(|it| &it.clusters).chain(shared).map(texts);
    let mut lists = memberships(keyed.chain(listed));
    lists.retain(|cluster, _| ![ANY, HOME].contains(cluster));
    // Even where no shard lists a cluster, the pod's own namespace has rules of its own only in the home cluster.
    [HOME, OTHER].into_iter().chain(one_of_each_class(lists)).collect()
}

/// Groups and plurals.
fn resources<'a>(shards: &[&'a Shard]) -> Vec<(&'a str, &'a str)> {
    let targets = shards.iter().flat_map(|shard| {
        shard.rules.limits.iter().map(|it| &it.targets).chain(shard.rules.shared.iter().map(|it| &it.targets))
    });
    let lists = memberships(
        targets.map(|targets| targets.iter().map(|it| (it.group.as_str(), it.resource.as_str()))),
    );
    let patterns = || lists.keys().copied();
    let whole_groups = patterns().filter(|(group, plural)| *group != ANY && *plural == ANY);
    let in_any_group = patterns().filter(|(group, plural)| *group == ANY && *plural != ANY);
    let plurals: Vec<_> = in_any_group.map(|(_, plural)| plural).chain([OTHER]).collect();
    let by_wildcard = (whole_groups.map(|(group, _)| group).chain([OTHER]))
        .flat_map(|group| plurals.iter().map(move |plural| (group, *plural)));
    let named = patterns().filter(|(group, plural)| *group != ANY && *plural != ANY);
    let classes = named.chain(by_wildcard).filter(|it| !SPECIAL.contains(it)).map(|(group, plural)| {
        ((group, plural), [(group, plural), (group, ANY), (ANY, plural)].map(|it| lists.get(&it)))
    });
    one_of_each_class(classes).chain(SPECIAL).collect()
}

/// Names of namespaces and of cluster-scoped objects, each with the keys that it may have.
fn names<'a>(shards: &[&'a Shard]) -> Vec<(&'a str, Vec<ComputedKeys<'a>>)> {
    let hashes = partition(u32::MAX, all_limits(shards).map(|it| it.hashes));
    let buckets = partition(HashBucketSet::ALL, all_limits(shards).map(|it| it.buckets));

    let mut limited: Vec<_> =
        all_limits(shards).flat_map(|it| &it.on_namespace).map(|it| &it.values).collect();
    // Each limit of a root's child repeats the canary's namespaces.
    limited.dedup();
    let shared = shards.iter().flat_map(|it| &it.rules.shared).map(|it| texts(&it.namespaces));
    let own = shards.iter().map(|it| texts([&it.rules.own_namespace]));
    let lists = memberships(limited.into_iter().map(texts).chain(shared).chain(own));
    let classes = lists.into_iter().filter(|(name, _)| ![ANY, ""].contains(name)).map(|(name, lists)| {
        let keys = ComputedKeys::of(name);
        let hash = hashes.iter().position(|it| it & (1 << keys.hash) != 0);
        (keys, (lists, hash, buckets.iter().position(|it| it.contains(keys.bucket))))
    });

    let unlisted = hashes.iter().map(|it| it.trailing_zeros()).flat_map(|hash| {
        let buckets = buckets.iter().filter_map(|it| it.first());
        buckets.map(move |bucket| ComputedKeys { namespace: OTHER, hash, bucket, object_bucket: None })
    });
    let object_buckets = partition(HashBucketSet::ALL, all_limits(shards).map(|it| it.object_buckets));
    let objects = |keys: ComputedKeys<'a>| {
        object_buckets.iter().map(move |it| ComputedKeys { object_bucket: it.first(), ..keys })
    };
    let listed = one_of_each_class(classes).map(|keys| (keys.namespace, objects(keys).collect()));
    listed.chain([(OTHER, unlisted.flat_map(objects).collect())]).collect()
}

fn texts<'a>(list: impl IntoIterator<Item = &'a String>) -> Vec<&'a str> {
    list.into_iter().map(String::as_str).collect()
}

/// For each value in any of `lists`, the positions of the lists that have it.
fn memberships<T: Ord>(lists: impl Iterator<Item: IntoIterator<Item = T>>) -> BTreeMap<T, Vec<usize>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (position, list) in lists.enumerate() {
        list.into_iter().for_each(|value| found.entry(value).or_default().push(position));
    }
    found
}

/// The first value of each class, from pairs of a value and its class.
fn one_of_each_class<T, C: Ord>(values: impl IntoIterator<Item = (T, C)>) -> impl Iterator<Item = T> {
    let mut seen = BTreeSet::new();
    values.into_iter().filter_map(move |(value, class)| seen.insert(class).then_some(value))
}

/// Splits the bit set `all` into the largest parts that lie wholly inside or outside each of `sets`.
fn partition<S>(all: S, sets: impl Iterator<Item = S>) -> Vec<S>
where
    S: Copy + PartialEq + BitAnd<Output = S> + Not<Output = S>,
{
    sets.fold(vec![all], |parts, set| {
        parts.into_iter().flat_map(|part| [part & set, part & !set]).filter(|part| *part != !all).collect()
    })
}
