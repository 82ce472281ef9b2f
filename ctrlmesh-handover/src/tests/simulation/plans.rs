//! The plans that a run moves between, from the real planner, and what each shard may write by the real table.

use ctrlmesh_api::hash::Keys;
use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_api::root;
use ctrlmesh_policy::assignment::Assignment;
use ctrlmesh_policy::shard::Held;
use ctrlmesh_wire::request::RequestInfo;
use fnv::FnvHashMap;
use serde_json::{Value, json};

use super::Dice;
use crate::holding::Holding;
use crate::planner::Atlas;
use crate::testing::request;
use crate::tests::{HOME, unsharded};

/// One for each part into which two shards and three cut the hashes, and the canary's.
pub const NAMESPACES: [&str; 5] = ["0c0", "0l0", "0s0", "0z0", "trial"];

/// One kind of write that has a single owner, under a root that gives it one. Each run tries one of them.
pub struct Row {
    divided: &'static str,
    shared: Option<&'static str>,
    /// `NAME` stands for one of [`NAMESPACES`], which is also the name of a cluster-scoped object.
    write: &'static str,
    /// Whether every shard sees the object, and so tries to write it.
    pub is_seen_by_all: bool,
}

const fn seen_by_all(divided: &'static str, shared: Option<&'static str>, write: &'static str) -> Row {
    Row { divided, shared, write, is_seen_by_all: true }
}

pub const ROWS: [Row; 8] = [
    Row { divided: "*", shared: None, write: "PUT /api/v1/namespaces/NAME/pods/p", is_seen_by_all: false },
    Row { divided: "nodes", shared: None, write: "DELETE /api/v1/nodes/NAME", is_seen_by_all: false },
    seen_by_all("pods", None, "PUT /api/v1/namespaces/NAME/services/s"),
    seen_by_all("pods", None, "DELETE /api/v1/namespaces/NAME"),
    seen_by_all("pods", None, "PUT /api/v1/nodes/NAME/status"),
    // In these no shard's sight ever changes, so only the owner does.
    seen_by_all("pods", Some("pods"), "PUT /api/v1/namespaces/NAME/pods/p/status"),
    seen_by_all("pods", Some("pods"), "POST /api/v1/namespaces/NAME/pods/p/eviction"),
    seen_by_all("nodes", Some("nodes"), "PUT /api/v1/nodes/NAME"),
];

/// A root, or none.
pub struct Plan {
    pub shards: Vec<Holding>,
    /// By ordinal.
    pub pods: Vec<Holding>,
}

pub struct Plans {
    /// By whether the operator has a lock, then by whether the handover is `Live`.
    all: [[Vec<Plan>; 2]; 2],
    pub row: &'static Row,
    /// By digest: bit `n` is set if the holding's limit admits name `n`, worked out without the code under test.
    sights: FnvHashMap<u64, u8>,
    /// The same for the writes that the table permits it.
    permissions: FnvHashMap<u64, u8>,
    /// One for each name.
    pub writes: [RequestInfo; NAMESPACES.len()],
    pub atlas: Atlas,
}

impl Plans {
    pub fn new(row: &'static Row) -> Self {
        let all =
            [None, Some("lock")].map(|lock| ["Restart", "Live"].map(|handover| family(row, lock, handover)));
        let writes = NAMESPACES.map(|name| request(&row.write.replace("NAME", name)));
        let by_digest = |test: &dyn Fn(&Holding, usize) -> bool| {
            let bits = |it| (0..NAMESPACES.len()).filter(|name| test(it, *name)).map(|name| 1 << name).sum();
            all.iter()
                .flatten()
                .flatten()
                .flat_map(|plan| &plan.pods)
                .map(|it| (it.digest(), bits(it)))
                .collect()
        };
        let sights = by_digest(&|holding, name| {
            let held = Held::from(holding.clone());
            let selectors = held.spec().into_iter().flat_map(|it| &it.limits).flat_map(|it| &it.selector);
            let keys = Keys::of(NAMESPACES[name]);
            selectors.flat_map(|it| &it.match_expressions).all(|it| keys.meets(it) == Some(true))
        });
        let permissions = by_digest(&|holding, name| {
            holding.shard(HOME).permission(&writes[name], &writes[name].name).is_granted()
        });
        Self { row, sights, permissions, writes, atlas: Atlas::new(HOME), all }
    }

    pub fn pick(&self, has_lock: bool, is_live: bool, dice: &mut Dice) -> &Plan {
        let family = &self.all[usize::from(has_lock)][usize::from(is_live)];
        &family[dice.below(family.len())]
    }

    pub fn sight(&self, holding: &Holding) -> u8 {
        self.sights[&holding.digest()]
    }

    pub fn permits(&self, holding: &Holding, name: usize) -> bool {
        self.permissions[&holding.digest()] & 1 << name != 0
    }
}

fn family(row: &Row, lock: Option<&str>, handover: &str) -> Vec<Plan> {
    let canary = json!({"replicas": 1, "inNamespaces": ["trial"]});
    let shapes = [
        (1, 1, &Value::Null),
        (2, 1, &Value::Null),
        (3, 1, &Value::Null),
        (1, 2, &Value::Null),
        (2, 1, &canary),
    ];
    let plans = shapes.into_iter().map(|(shards, each, canary)| {
        let auto = json!({"shardingSize": shards, "everyShardReplicas": each});
        let root = json!({
            "prefix": "db", "targetStatefulSet": "db", "auto": auto, "canary": canary,
            "resourceSelector": [{"relateResources": [{"resources": [row.divided]}]}],
        });
        let shared = Vec::from_iter(row.shared.map(|resource| json!({"resources": [resource]})));
        let spec = json!({"controller": {"leaderElectionName": lock}, "shared": shared, "handover": handover, "root": root});
        let children = root::children(&ShardingConfig::new("root", serde_json::from_value(spec).unwrap()));
        let shards: Vec<_> = children
            .into_iter()
            .map(|it| Holding::of(&Assignment::to(it, &Default::default())).unwrap())
            .collect();
        Plan { pods: shards.iter().flat_map(|it| vec![it.clone(); each]).collect(), shards }
    });
    plans.chain([Plan { shards: Vec::new(), pods: vec![unsharded()] }]).collect()
}
