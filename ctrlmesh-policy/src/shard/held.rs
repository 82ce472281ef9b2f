//! The shard that a pod started with, and keeps.
//!
//! A running operator takes an object that leaves its cache for one that was deleted. So an edit to a
//! ShardingConfig does not change what a running pod sees: only a handover does.

use ctrlmesh_api::resource::ShardingConfigSpec;
use serde::{Deserialize, Serialize};

use super::Shard;
use crate::assignment::ShardAssignment;

const VERSION: u32 = 1;

/// A pod's shard, or that it has none, as the state directory keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldShard {
    version: u32,
    // Required although it may be null: a record that has lost it must not read as "unsharded".
    #[serde(deserialize_with = "Option::deserialize")]
    shard: Option<NamedShardSpec>,
}

/// The name and spec of a held shard's ShardingConfig.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct NamedShardSpec {
    name: String,
    spec: ShardingConfigSpec,
}

/// Why a stored [`HeldShard`] cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum HeldShardError {
    /// The record is not what this program writes.
    #[error("the record is damaged")]
    Damaged(#[from] serde_json::Error),
    /// A later release wrote the record.
    #[error("the record has format {0}, and this release reads up to {VERSION}")]
    TooNew(u32),
}

impl HeldShard {
    /// What a pod holds once the policy gives it `assignment`. `None` until there has been a decision.
    ///
    /// Only `fenceWrites` follows edits, since it takes nothing out of a cache.
    pub fn follow(held: Option<&Self>, assignment: &ShardAssignment) -> Option<Self> {
        let assigned = Self::of(assignment);
        let Some(mut held) = held.cloned() else { return assigned };
        if let (Some(held), Some(assigned)) = (&mut held.shard, assigned.and_then(|it| it.shard))
            && held.name == assigned.name
        {
            held.spec.fence_writes = assigned.spec.fence_writes;
        }
        Some(held)
    }

    fn of(assignment: &ShardAssignment) -> Option<Self> {
        let shard = match assignment {
            ShardAssignment::Undecided(_) => return None,
            ShardAssignment::Unsharded => None,
            ShardAssignment::Shard { name, spec } => {
                // The selector only says which pods hold the shard, so a change to it is no change of shard.
                let spec = ShardingConfigSpec { selector: None, ..ShardingConfigSpec::clone(spec) };
                Some(NamedShardSpec { name: name.clone(), spec })
            }
        };
        Some(Self { version: VERSION, shard })
    }

    /// How `assignment`, which a new pod would get, differs from what is held.
    pub fn drift(&self, assignment: &ShardAssignment) -> Option<String> {
        if Self::of(assignment).is_some_and(|assigned| assigned.shard == self.shard) {
            return None;
        }
        Some(match assignment {
            ShardAssignment::Undecided(reason) => reason.clone(),
            ShardAssignment::Unsharded => "no ShardingConfig selects it any more".to_owned(),
            ShardAssignment::Shard { name, .. } if Some(name.as_str()) == self.name() => {
                format!("ShardingConfig {name} has been edited")
            }
            ShardAssignment::Shard { name, .. } => format!("ShardingConfig {name} selects it now"),
        })
    }

    /// The ShardingConfig's name, unless the pod is unsharded.
    pub fn name(&self) -> Option<&str> {
        self.shard.as_ref().map(|config| config.name.as_str())
    }

    /// The ShardingConfig's spec, unless the pod is unsharded.
    pub fn spec(&self) -> Option<&ShardingConfigSpec> {
        self.shard.as_ref().map(|config| &config.spec)
    }

    /// Whether the two are sure to see the same objects, since their limits and what they share are spelled alike.
    pub fn sees_as(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| it.spec().map(|spec| (&spec.limits, &spec.shared)));
        own == others
    }

    /// The compiled shard, unless the pod is unsharded.
    pub fn shard(&self, own_namespace: &str) -> Option<Shard> {
        self.shard.as_ref().map(|config| Shard::new(&config.name, &config.spec, own_namespace))
    }

    /// The stored form: JSON.
    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(self)
    }

    /// Reads the stored form.
    pub fn decode(record: &[u8]) -> Result<Self, HeldShardError> {
        let held: Self = serde_json::from_slice(record)?;
        if held.version > VERSION { Err(HeldShardError::TooNew(held.version)) } else { Ok(held) }
    }
}
