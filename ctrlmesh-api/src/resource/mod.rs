//! The custom resources of `ctrlmesh.kusionstack.io/v1alpha1`, as manifests spell them.
//!
//! | Resource | Spec | Status |
//! |---|---|---|
//! | ShardingConfig | `sharding`, `limit`, `lock`, `root_spec`, `rollout` | `sharding_status`, `rollout` |
//! | CircuitBreaker | `breaker`, `rule` | `breaker_status`, `delivery_status`, `bucket_level` |
//! | FaultInjection | `fault`, `rule` | `delivery_status` |
//!
//! The doc comments on fields become the descriptions that `kubectl explain` shows.

#![expect(clippy::duplicated_attributes, reason = "it takes two printer columns of one type for a repeat")]

mod breaker;
mod breaker_status;
mod bucket_level;
mod delivery_status;
mod duration;
mod fault;
pub mod keys;
mod labelling;
mod limit;
mod lock;
pub mod names;
mod percent;
mod rehearsal;
mod request_counts;
mod rollout;
mod root_spec;
mod rule;
mod sharding;
mod sharding_status;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, Resource};

pub use breaker::*;
pub use breaker_status::*;
pub use bucket_level::{BucketLevel, SavedBucketLevel};
pub use delivery_status::*;
pub use duration::GoDuration;
pub use fault::*;
pub use limit::*;
pub use lock::*;
pub use percent::Percent;
pub use rehearsal::{RehearsalResult, RehearsalSpec, RehearsalStatus};
pub use request_counts::*;
pub use rollout::*;
pub use root_spec::*;
pub use rule::ResourceRule;
pub use sharding::*;
pub use sharding_status::*;

/// The API group of all three resources.
pub const GROUP: &str = "ctrlmesh.kusionstack.io";
/// The `apiVersion` of all three resources.
pub const API_VERSION: &str = "ctrlmesh.kusionstack.io/v1alpha1";

/// The definitions that a cluster needs in order to serve the resources.
pub fn definitions() -> [CustomResourceDefinition; 3] {
    [ShardingConfig::crd(), CircuitBreaker::crd(), FaultInjection::crd()]
}

/// `Kind/name`, as problems and refusals name a resource.
pub fn title<R: Resource<DynamicType = ()>>(resource: &R) -> String {
    format!("{}/{}", R::kind(&()), resource.meta().name.as_deref().unwrap_or_default())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
