//! Holds the comparisons to plain ones, which try every object of a small cluster.

use std::sync::LazyLock;

use ctrlmesh_api::hash::{ComputedKeys, bucket, shard_hash};
use ctrlmesh_api::resource::keys;
use ctrlmesh_wire::cluster::HOME;
use ctrlmesh_wire::request::Verb;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;

/// Names with each pair of the hashes 1, 3 and another and the buckets 2, 4 and another. The first nine are never
/// listed. The others may be, and the last is the pods' own namespace.
static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let pairs = [1, 3, 5].into_iter().flat_map(|hash| [2, 4, 6].map(|bucket| (hash, bucket)));
    let with = |prefix: String, keys| {
        (0..).map(|it| format!("{prefix}-{it}")).find(|it| (shard_hash(it), bucket(it)) == keys).unwrap()
    };
    let all = pairs.chain([(1, 2), (1, 4), (3, 2), (1, 2)]);
    all.zip('a'..).map(|(keys, prefix)| with(prefix.to_string(), keys)).collect()
});

fn listed() -> Vec<&'static str> {
    NAMES[9..].iter().map(String::as_str).collect()
}

/// What one shard makes of one object.
struct Verdict {
    is_divided: bool,
    /// Whether it sees the object if that has no `tier`, or each of two.
    sees: [bool; 3],
    permissions: [WritePermission; 3],
    labels: BTreeSet<String>,
}

fn verdicts(shard: &Shard) -> Vec<Verdict> {
    let custom =
        ["a.io", "b.io", "z.io"].map(|group| ["widgets", "gadgets", "zs"].map(|plural| (group, plural)));
    let core = ["namespaces", "secrets", "configmaps"].map(|plural| ("", plural));
    let mut verdicts = Vec::new();
    for (group, plural) in custom.into_iter().chain([core]).flatten() {
        for cluster in [HOME, "east", "far"] {
            let list =
                RequestInfo { group: group.into(), resource: plural.into(), ..RequestInfo::to(Verb::List) };
            let list = list.in_cluster(cluster);
            let view = shard.view(&list);
            for name in NAMES.iter() {
                let namespaces = [name.as_str()].into_iter().chain((!group.is_empty()).then_some(""));
                verdicts.extend(namespaces.map(|namespace| verdict(shard, &view, &list, namespace, name)));
            }
        }
    }
    verdicts
}

fn verdict(shard: &Shard, view: &ShardView, list: &RequestInfo, namespace: &str, name: &str) -> Verdict {
    let labels: Vec<_> = view.limits_in(Some(namespace)).flat_map(|it| &it.on_labels).collect();
    let (is_seen, keys) = (view.sees(namespace, name), ComputedKeys::of(name));
    Verdict {
        is_divided: !view.is_shared(namespace, name),
        sees: [None, Some("gold"), Some("iron")]
            .map(|tier| is_seen && labels.iter().all(|it| it.holds(tier))),
        permissions: WriteAction::ALL.map(|action| shard.permission_in(view, list, namespace, keys, action)),
        labels: labels.iter().map(ToString::to_string).collect(),
    }
}

fn moves(before: &Verdict, after: Option<&Verdict>, new_owner: &Verdict, is_unlimited: bool) -> bool {
    (0..3).any(|case| {
        let is_hidden = before.sees[case] && !after.is_some_and(|it| it.sees[case]);
        let is_denied = before.permissions[case].is_granted()
            && !after.is_some_and(|it| it.permissions[case].is_granted());
        is_hidden && new_owner.sees[case] && (new_owner.is_divided || is_unlimited)
            || is_denied && new_owner.permissions[case].is_exclusive() && !new_owner.is_divided
    })
}

fn requirement(key: &'static str, values: Vec<&'static str>) -> impl Strategy<Value = Value> {
    let count = values.len();
    (select(vec!["In", "In", "NotIn"]), subsequence(values, 1..=count))
        .prop_map(move |(operator, values)| json!({"key": key, "operator": operator, "values": values}))
}

fn selector() -> impl Strategy<Value = Value> {
    let one = prop_oneof![
        3 => requirement(keys::NAMESPACE, listed()),
        3 => requirement(keys::SHARD_HASH, vec!["1", "3"]),
        3 => requirement(keys::BUCKET, vec!["2", "4"]),
        1 => requirement(keys::CLUSTER, vec![HOME, "east"]),
        1 => requirement("tier", vec!["gold"]),
    ];
    prop::collection::vec(one, 1..3).prop_map(|all| json!({"matchExpressions": all}))
}

fn resources() -> impl Strategy<Value = Value> {
    (subsequence(vec!["a.io", "b.io"], 0..=2), subsequence(vec!["widgets", "gadgets", "secrets"], 0..=2))
        .prop_map(|(groups, plurals)| match plurals.contains(&"secrets") {
            true => json!({"apiGroups": [""], "resources": (["secrets", "namespaces"].get(..plurals.len()))}),
            false => json!({"apiGroups": groups, "resources": plurals}),
        })
}

fn clusters() -> impl Strategy<Value = Vec<&'static str>> {
    prop_oneof![5 => Just(Vec::new()), 1 => subsequence(vec![HOME, "east"], 1..=2)]
}

fn spec() -> impl Strategy<Value = Value> {
    let limit = (resources(), selector(), clusters()).prop_map(
        |(resources, selector, clusters)| json!({"relateResources": [resources], "selector": selector, "clusters": clusters}),
    );
    let allow = subsequence(vec!["Status", "Delete"], 0..=2);
    let shared = (resources(), subsequence(listed(), 0..=2), allow, clusters()).prop_map(
        |(mut entry, namespaces, allow, clusters)| {
            (entry["namespaces"], entry["allow"], entry["clusters"]) =
                (json!(namespaces), json!(allow), json!(clusters));
            entry
        },
    );
    let claimed = prop::option::weighted(0.2, selector().prop_map(|it| json!([{"selector": it}])));
    (prop::collection::vec(limit, 0..3), prop::collection::vec(shared, 0..2), claimed)
        .prop_map(|(limits, shared, claimed)| json!({"limits": limits, "shared": shared, "claimed": claimed}))
}

/// Three shards. Mostly they are alike but for one requirement, as a root's children and their versions are.
fn shards() -> impl Strategy<Value = [Value; 3]> {
    let one = || (prop::option::weighted(0.25, spec()), selector());
    (spec(), [one(), one(), one()]).prop_map(|(common, all)| {
        all.map(|(own, selector)| {
            let mut spec = own.unwrap_or_else(|| common.clone());
            if let Some(limit) = spec["limits"].get_mut(0) {
                limit["selector"] = selector;
            }
            spec
        })
    })
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_comparison_agrees_with_trying_every_object(specs in shards()) {
        let shards = specs.map(|spec| Shard::new("", &serde_json::from_value(spec).unwrap(), &NAMES[12]));
        let all = shards.each_ref().map(verdicts);
        for [a, b, c] in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let (one, other, new_owner) = (&shards[a], &shards[b], &shards[c]);
            let pairs = || all[a].iter().zip(&all[b]);
            let sees_more = pairs().any(|(x, y)| (0..3).any(|tier| x.sees[tier] && !y.sees[tier]));
            prop_assert_eq!(one.sees_more_than(other), sees_more);
            prop_assert_eq!(one.has_permissions_of(other), pairs().all(|(x, y)| x.permissions == y.permissions));
            prop_assert_eq!(one.has_labels_of(other), pairs().all(|(x, y)| x.labels == y.labels));
            for keeps in [false, true] {
                let is_unlimited = new_owner.rules.limits.is_empty();
                let any_moves = pairs().zip(&all[c]).any(|((x, y), z)| moves(x, keeps.then_some(y), z, is_unlimited));
                prop_assert_eq!(one.gives_up_to(keeps.then_some(other), new_owner), any_moves);
            }
        }
    }
}

#[test]
fn longer_lists_need_no_more_samples() {
    let samples = |length: usize| {
        let names = |what: &str| Vec::from_iter((0..length).map(|it| format!("{what}{it}s")));
        let related =
            names("kind").into_iter().map(|it| json!({"apiGroups": [format!("{it}.io")], "resources": [it]}));
        let canary = json!({"key": keys::NAMESPACE, "operator": "NotIn", "values": names("team")});
        let limit =
            json!({"relateResources": Vec::from_iter(related), "selector": {"matchExpressions": [canary]}});
        let shard = Shard::new("", &serde_json::from_value(json!({"limits": [limit]})).unwrap(), "ops");
        let count = std::cell::Cell::new(0);
        any_sample([&shard], |_| count.replace(count.get() + 1) < 0);
        count.get()
    };
    assert_eq!([samples(1), samples(200)], [42, 42]);
}
