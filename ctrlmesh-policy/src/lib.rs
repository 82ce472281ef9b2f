//! What happens to one request: which shard sees or writes it, and which breakers, faults and locks apply.
//!
//! [`load()`] reads a file into [`resources::Resources`], and [`cache`] builds them from a cluster's watches. Their
//! `validate` checks them, and [`Policy::compile`] picks out and compiles the parts that apply to one pod. The agent
//! then asks [`shard`], [`lock`], [`breaker`], [`fault`] and [`egress`] about each request, and answers one that may
//! not pass with a [`refusal`].

pub mod activity;
pub mod assignment;
pub mod breaker;
pub mod budget;
pub mod cache;
mod compile;
pub mod egress;
pub mod fault;
mod load;
pub mod lock;
pub mod observed;
mod outcome;
pub mod pod_ca;
pub mod refusal;
pub mod resources;
pub mod rule;
pub mod shard;
pub mod shortfall;
mod siblings;
pub mod stuck;
mod tally;
#[cfg(test)]
mod testing;
mod validate;
pub mod webhook;

pub use compile::Policy;
pub use load::load;
