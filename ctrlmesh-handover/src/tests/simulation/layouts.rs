//! The layouts of shards that a run moves between, made from real roots, and what each shard sees and may write.

use ctrlmesh_api::hash::{ComputedKeys, object_bucket};
use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_api::root;
use ctrlmesh_policy::assignment::ShardAssignment;
use ctrlmesh_policy::shard::HeldShard;
use ctrlmesh_wire::request::RequestInfo;
use fnv::FnvHashMap;
use serde_json::{Value, json};

use super::SeededRng;
use crate::planner::ShardOverlapCache;
use crate::shard_version::ShardVersion;
use crate::testing::request;
use crate::tests::{HOME, unsharded};

/// One namespace for each part into which two shards and three cut the hashes, and the canary's.
pub const NAMESPACES: [&str; 5] = ["0c0", "0l0", "0s0", "0z0", "trial"];

/// One kind of write that has a single owner, under a root that gives it one. Each run tries one of them.
pub struct WriteCase {
    divided: &'static str,
    shared: Option<&'static str>,
    /// `NAME` stands for one of [`NAMESPACES`], which is also the name of a cluster-scoped object. `by_object` has one
    /// namespace, and `NAME` is that of the top of the object's chain of controllers.
    write: &'static str,
    /// Whether every shard sees the object, and so tries to write it.
    pub is_seen_by_all: bool,
    by_object: bool,
}

const fn seen_by_all(divided: &'static str, shared: Option<&'static str>, write: &'static str) -> WriteCase {
    WriteCase { divided, shared, write, is_seen_by_all: true, by_object: false }
}

const fn by_object(write: &'static str, is_seen_by_all: bool) -> WriteCase {
    WriteCase { divided: "deployments", shared: None, write, is_seen_by_all, by_object: true }
}

/// The one namespace of the cases that are divided by object. In it, [`NAMESPACES`] have a name for each part into
/// which two shards and three cut the buckets.
const SHOP: &str = "shop-6";

pub const WRITE_CASES: [WriteCase; 10] = [
    WriteCase {
        divided: "*",
        shared: None,
        write: "PUT /api/v1/namespaces/NAME/pods/p",
        is_seen_by_all: false,
        by_object: false,
    },
    WriteCase {
        divided: "nodes",
        shared: None,
        write: "DELETE /api/v1/nodes/NAME",
        is_seen_by_all: false,
        by_object: false,
    },
    seen_by_all("pods", None, "PUT /api/v1/namespaces/NAME/services/s"),
    seen_by_all("pods", None, "DELETE /api/v1/namespaces/NAME"),
    seen_by_all("pods", None, "PUT /api/v1/nodes/NAME/status"),
    // In these, what a shard sees never changes. Only the owner does.
    seen_by_all("pods", Some("pods"), "PUT /api/v1/namespaces/NAME/pods/p/status"),
    seen_by_all("pods", Some("pods"), "POST /api/v1/namespaces/NAME/pods/p/eviction"),
    seen_by_all("nodes", Some("nodes"), "PUT /api/v1/nodes/NAME"),
    by_object("PUT /apis/apps/v1/namespaces/SHOP/deployments/NAME/status", false),
    // A child of a child, whose own name says nothing of its shard.
    by_object("DELETE /api/v1/namespaces/SHOP/pods/p", true),
];

/// The shards of one root, or a single unsharded pod.
pub struct ShardLayout {
    pub shards: Vec<ShardVersion>,
    /// What each pod should hold, by ordinal.
    pub pods: Vec<ShardVersion>,
    pub root: Option<ShardingConfig>,
}

impl ShardLayout {
    pub fn of(root: ShardingConfig) -> Self {
        let version = |it| ShardVersion::of(&ShardAssignment::to(it, &Default::default())).unwrap();
        let shards: Vec<_> = root::children(&root).into_iter().map(version).collect();
        let pods =
            shards.iter().zip(root::sizes(&root)).flat_map(|(it, (_, pods))| vec![it.clone(); pods as usize]);
        Self { pods: pods.collect(), shards, root: Some(root) }
    }
}

impl WriteCase {
    /// A root under which the write has one owner.
    pub fn root(&self, lock: Option<&str>, handover: &str, auto: &Value, canary: &Value) -> ShardingConfig {
        let mut auto = auto.clone();
        auto["by"] = if self.by_object { "Object" } else { "Namespace" }.into();
        // In the cases by object, a canary takes the whole namespace.
        let mut canary = canary.clone();
        canary
            .get_mut("inNamespaces")
            .filter(|_| self.by_object)
            .into_iter()
            .for_each(|it| *it = json!([SHOP]));
        let root = json!({
            "prefix": "db", "targetStatefulSet": "db", "auto": auto, "canary": canary,
            "resourceSelector": [{"relateResources": [{"resources": [self.divided]}]}],
        });
        let shared = Vec::from_iter(self.shared.map(|resource| json!({"resources": [resource]})));
        let spec = json!({"controller": {"leaderElectionName": lock}, "shared": shared, "handover": handover, "root": root});
        ShardingConfig::new("root", serde_json::from_value(spec).unwrap())
    }
}

/// Every layout that a run can pick, for one kind of write.
pub struct ShardLayouts {
    /// The layouts, by whether the operator has a lock, then by whether the handover is `Live`.
    all: [[Vec<ShardLayout>; 2]; 2],
    pub case: &'static WriteCase,
    /// For each shard's digest, bit `n` is set if its limit admits name `n`. It is worked out without the code under
    /// test.
    visible: FnvHashMap<u64, u8>,
    /// For each shard's digest, bit `n` is set if the ownership rules let it write to name `n`.
    permissions: FnvHashMap<u64, u8>,
    /// The write to each of [`NAMESPACES`].
    pub writes: [RequestInfo; NAMESPACES.len()],
    pub overlaps: ShardOverlapCache,
}

impl ShardLayouts {
    pub fn new(case: &'static WriteCase) -> Self {
        Self::of(case, |lock, handover| layouts_for(case, lock, handover))
    }

    /// The layouts that `make` gives for each lock and kind of handover.
    pub fn of(case: &'static WriteCase, make: impl Fn(Option<&str>, &str) -> Vec<ShardLayout>) -> Self {
        let all = [None, Some("lock")].map(|lock| ["Restart", "Live"].map(|handover| make(lock, handover)));
        let writes = NAMESPACES.map(|name| request(&case.write.replace("NAME", name).replace("SHOP", SHOP)));
        let by_digest = |test: &dyn Fn(&ShardVersion, usize) -> bool| {
            let bits = |it| (0..NAMESPACES.len()).filter(|name| test(it, *name)).map(|name| 1 << name).sum();
            all.iter()
                .flatten()
                .flatten()
                .flat_map(|layout| &layout.pods)
                .map(|it| (it.digest(), bits(it)))
                .collect()
        };
        let visible = by_digest(&|shard, name| {
            let held = HeldShard::from(shard.clone());
            let selectors = held.spec().into_iter().flat_map(|it| &it.limits).flat_map(|it| &it.selector);
            let keys = match case.by_object {
                true => ComputedKeys {
                    object_bucket: Some(object_bucket(SHOP, NAMESPACES[name])),
                    ..ComputedKeys::of(SHOP)
                },
                false => ComputedKeys::of(NAMESPACES[name]),
            };
            selectors.flat_map(|it| &it.match_expressions).all(|it| keys.meets(it) == Some(true))
        });
        let permissions = by_digest(&|shard, name| {
            shard.shard(HOME).permission(&writes[name], NAMESPACES[name]).is_granted()
        });
        Self { case, visible, permissions, writes, overlaps: ShardOverlapCache::new(HOME), all }
    }

    pub fn pick(&self, has_lock: bool, is_live: bool, rng: &mut SeededRng) -> &ShardLayout {
        let layouts = self.with(has_lock, is_live);
        &layouts[rng.below(layouts.len())]
    }

    pub fn with(&self, has_lock: bool, is_live: bool) -> &[ShardLayout] {
        &self.all[usize::from(has_lock)][usize::from(is_live)]
    }

    pub fn visible(&self, shard: &ShardVersion) -> u8 {
        self.visible[&shard.digest()]
    }

    pub fn permits(&self, shard: &ShardVersion, name: usize) -> bool {
        self.permissions[&shard.digest()] & 1 << name != 0
    }
}

fn layouts_for(case: &WriteCase, lock: Option<&str>, handover: &str) -> Vec<ShardLayout> {
    let canary = json!({"replicas": 1, "inNamespaces": ["trial"]});
    let shapes = [
        (1, 1, &Value::Null),
        (2, 1, &Value::Null),
        (3, 1, &Value::Null),
        (1, 2, &Value::Null),
        (2, 1, &canary),
    ];
    let layouts = shapes.into_iter().map(|(shards, each, canary)| {
        let auto = json!({"shardingSize": shards, "everyShardReplicas": each});
        ShardLayout::of(case.root(lock, handover, &auto, canary))
    });
    layouts.chain([ShardLayout { shards: Vec::new(), pods: vec![unsharded()], root: None }]).collect()
}
