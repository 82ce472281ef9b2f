//! The resource that a lock is kept in.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a leader lock is kept in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LockResource {
    /// A Lease.
    Leases,
    /// A ConfigMap.
    ConfigMaps,
    /// An Endpoints object.
    Endpoints,
    /// A custom resource, as `plural.group`.
    #[serde(untagged)]
    Custom(String),
}

impl LockResource {
    /// The resource `plural` of the API group `group`.
    pub fn new(group: &str, plural: &str) -> Self {
        let mut builtin = [Self::Leases, Self::ConfigMaps, Self::Endpoints].into_iter();
        builtin
            .find(|it| it.group() == group && it.plural() == plural)
            .unwrap_or_else(|| Self::Custom(format!("{plural}.{group}")))
    }

    /// The resource's API group.
    pub fn group(&self) -> &str {
        match self {
            Self::Leases => "coordination.k8s.io",
            Self::ConfigMaps | Self::Endpoints => "",
            Self::Custom(name) => name.split_once('.').map_or("", |(_, group)| group),
        }
    }

    /// The resource's name in URLs and RBAC.
    pub fn plural(&self) -> &str {
        match self {
            Self::Leases => "leases",
            Self::ConfigMaps => "configmaps",
            Self::Endpoints => "endpoints",
            Self::Custom(name) => name.split_once('.').map_or(name, |(plural, _)| plural),
        }
    }
}

/// As `controller.locks[].resource` spells it.
impl fmt::Display for LockResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::Custom(name) = self { name } else { self.plural() })
    }
}
