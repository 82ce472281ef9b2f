//! Moves namespaces between shards, so that the old owner's last write comes before the new owner's first.
//!
//! All state is in the agents' Leases, and both sides write a Lease only from the version that they have read.
//! A [`Board`] is the manager's side, and a [`Custody`] the agent's. Three rules make up for stale caches,
//! crashes and lost messages:
//!
//! - **A claim comes before a grant.** The manager sees all Leases through one watch, so a view that has a pod's
//!   claim has every claim and grant before it. Of two that clash, the later one sees the earlier.
//! - **A report comes before a start.** A pod is not served until its Lease says what it holds. So the manager
//!   never takes a pod that is at work for one whose orders it can simply replace.
//! - **A renewal is a receipt.** An agent that renews has read its orders, and a shard that does not stops writing.
//!   So a fence on a shard's Lease that has been silent for long enough is as good as one that was confirmed.
//!   An unsharded pod goes on writing, so it must confirm its fence or end.

pub mod fence;
pub mod holding;
pub mod lease;
pub mod orders;
pub mod planner;
pub mod relist;
pub mod report;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
