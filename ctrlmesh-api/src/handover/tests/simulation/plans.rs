//! The plans that a run moves between, from the real planner, and what each shard sees by the real filter.

use fnv::FnvHashMap;
use serde_json::{Value, json};

use super::super::{HOME, unsharded};
use super::Dice;
use crate::handover::{Atlas, Holding};
use crate::plan;
use crate::policy::Assignment;
use crate::request::{RequestInfo, request};
use crate::resource::ShardingConfig;

/// One for each part into which two shards and three cut the hashes, and the canary's.
pub const NAMESPACES: [&str; 5] = ["0c0", "0l0", "0s0", "0z0", "trial"];

/// A root, or none.
pub struct Plan {
    pub shards: Vec<Holding>,
    /// By ordinal.
    pub pods: Vec<Holding>,
}

pub struct Plans {
    /// By whether the operator has a lock, then by whether the handover is `Live`.
    all: [[Vec<Plan>; 2]; 2],
    /// By digest: bit `n` is set if the holding sees namespace `n`.
    sights: FnvHashMap<u64, u8>,
    /// One in each namespace.
    pub writes: [RequestInfo; NAMESPACES.len()],
    pub atlas: Atlas,
}

impl Plans {
    pub fn new() -> Self {
        let all = [None, Some("lock")].map(|lock| ["Restart", "Live"].map(|handover| family(lock, handover)));
        let list = request("GET /api/v1/pods");
        let sight = |holding: &Holding| {
            let view = holding.shard(HOME).view(&list);
            NAMESPACES.iter().rev().fold(0, |bits, name| bits << 1 | u8::from(view.sees(name, "")))
        };
        let holdings = all.iter().flatten().flatten().flat_map(|plan| &plan.pods);
        Self {
            sights: holdings.map(|it| (it.digest(), sight(it))).collect(),
            writes: NAMESPACES.map(|name| request(&format!("PUT /api/v1/namespaces/{name}/pods/p"))),
            atlas: Atlas::new(HOME),
            all,
        }
    }

    pub fn pick(&self, has_lock: bool, is_live: bool, dice: &mut Dice) -> &Plan {
        let family = &self.all[usize::from(has_lock)][usize::from(is_live)];
        &family[dice.below(family.len())]
    }

    pub fn sight(&self, holding: &Holding) -> u8 {
        self.sights[&holding.digest()]
    }
}

fn family(lock: Option<&str>, handover: &str) -> Vec<Plan> {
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
            "resourceSelector": plan::migration::every_resource(),
        });
        let spec = json!({"controller": {"leaderElectionName": lock}, "handover": handover, "root": root});
        let children = plan::children(&ShardingConfig::new("root", serde_json::from_value(spec).unwrap()));
        let shards: Vec<_> = children
            .into_iter()
            .map(|it| Holding::of(&Assignment::to(it, &Default::default())).unwrap())
            .collect();
        Plan { pods: shards.iter().flat_map(|it| vec![it.clone(); each]).collect(), shards }
    });
    plans.chain([Plan { shards: Vec::new(), pods: vec![unsharded()] }]).collect()
}
