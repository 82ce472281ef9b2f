//! The `controller` of a ShardingConfig: the operator's leader locks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The operator's leader election.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LeaderElectionSpec {
    /// The name of the operator's leader lock. Each shard gets its own: the name, "---", and the shard's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader_election_name: Option<String>,
    /// More locks, or the same with a namespace or resource. Each shard gets its own of each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub locks: Vec<LockSpec>,
}

impl LeaderElectionSpec {
    /// The `leaderElectionName`, unless that is empty.
    pub fn main_lock(&self) -> Option<&str> {
        self.leader_election_name.as_deref().filter(|name| !name.is_empty())
    }
}

/// A leader lock, or several whose names begin alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LockSpec {
    /// The name that the operator uses. If it ends in "*", every name that begins with the rest.
    pub name: String,
    /// The namespace that it is in. With none, any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// What it is kept in, as PLURAL or PLURAL.GROUP: leases, configmaps, endpoints, kopfpeerings, clusterkopfpeerings
    /// or another custom resource. With none, a Lease, or a ConfigMap or Endpoints that is used as a lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
}

impl LockSpec {
    /// The lock `name`, in any namespace.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// Whether the lock's name ends in `*`.
    pub fn is_pattern(&self) -> bool {
        self.name.ends_with('*')
    }

    /// Whether this entry covers a lock that the operator calls `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.name.strip_suffix('*').map_or(self.name == name, |prefix| name.starts_with(prefix))
    }

    /// The plural name of the lock's resource, if one is given.
    pub fn plural(&self) -> Option<&str> {
        self.resource.as_deref()?.split('.').next()
    }

    /// The API group of the lock's resource, if one is given or the resource is built in.
    pub fn group(&self) -> Option<&str> {
        let resource = self.resource.as_deref()?;
        resource.split_once('.').map(|(_, group)| group).or_else(|| super::names::only_group_of(resource))
    }
}
