//! The workload that a root divides, and how to tell its pods from their names and labels alone.

use std::fmt;

use crate::pod::PodIdentity;
use crate::resource::{RootSpec, ShardingConfig, keys};

/// The apiserver cuts a `generateName` to this length, then adds [`RANDOM_SUFFIX`] characters.
const GENERATED_BASE: usize = 58;
const RANDOM_SUFFIX: usize = 5;

/// A root's workload, by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetWorkload<'a> {
    /// A StatefulSet, whose pods are divided by ordinal.
    StatefulSet(&'a str),
    /// A Deployment, whose pods are divided by the slots that the manager gives them.
    Deployment(&'a str),
}

impl RootSpec {
    /// The workload whose pods the root divides.
    pub fn target(&self) -> TargetWorkload<'_> {
        match self.target_deployment.as_str() {
            "" => TargetWorkload::StatefulSet(&self.target_stateful_set),
            name => TargetWorkload::Deployment(name),
        }
    }
}

impl TargetWorkload<'_> {
    fn owns(self, pod: &PodIdentity) -> bool {
        match self {
            Self::StatefulSet(name) => {
                stateful_set_of(pod.labels.get(keys::POD_NAME).unwrap_or(&pod.name)) == Some(name)
            }
            Self::Deployment(name) => pod.labels.get(keys::POD_TEMPLATE_HASH).is_some_and(|hash| {
                let base = format!("{name}-{hash}-");
                let suffix = pod.name.strip_prefix(base.get(..GENERATED_BASE).unwrap_or(&base));
                suffix.is_some_and(|suffix| suffix.len() == RANDOM_SUFFIX)
            }),
        }
    }
}

impl fmt::Display for TargetWorkload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StatefulSet(name) => write!(f, "StatefulSet/{name}"),
            Self::Deployment(name) => write!(f, "Deployment/{name}"),
        }
    }
}

/// Whether `config` is an active root of the workload that `pod` belongs to.
pub fn targets_pod(config: &ShardingConfig, pod: &PodIdentity) -> bool {
    pod.is_in(config.metadata.namespace.as_deref())
        && active_root(config).is_some_and(|root| root.target().owns(pod))
}

/// The `spec.root` of `config`, if it is a root that is neither disabled nor being deleted.
pub fn active_root(config: &ShardingConfig) -> Option<&RootSpec> {
    config.spec.root.as_ref().filter(|root| !root.disable && config.metadata.deletion_timestamp.is_none())
}

/// The StatefulSet that a pod of this name would belong to.
pub fn stateful_set_of(pod: &str) -> Option<&str> {
    let (name, ordinal) = pod.rsplit_once('-')?;
    ordinal.parse::<u32>().is_ok().then_some(name)
}
