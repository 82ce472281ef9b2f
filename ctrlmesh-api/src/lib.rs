//! ctrlmesh's Kubernetes API: the three custom resources, the labels and annotations, and what follows from them alone.
//!
//! | Module | Has |
//! |---|---|
//! | [`resource`] | ShardingConfig, CircuitBreaker and FaultInjection, their status, and every label and annotation key |
//! | [`root`] | The children that a root ShardingConfig yields, and the defaults of its rollout |
//! | [`hash`] | The hashes of a namespace's name, by which shards divide namespaces |
//! | [`pod`], [`meshed_pod`] | What the agent and the manager need to know of a pod |
//! | [`lease`] | How often an agent renews its Lease |
//! | [`spelling`] | The "did you mean" of validation messages |
//!
//! What a resource does to a request is in `ctrlmesh-policy`.

pub mod hash;
pub mod lease;
pub mod meshed_pod;
pub mod pod;
pub mod resource;
pub mod root;
pub mod spelling;
