//! The stages that decide what becomes of a call. Each goes on, having perhaps edited the call, or ends it.
//!
//! A stage is given the policy and the few parts of the pod that it uses, so it can be tested without the rest.

pub mod breaker;
pub mod cluster;
pub mod fault;
pub mod fence;
pub mod lock;
pub mod plan;
pub mod pod_ca;
pub mod shard;
