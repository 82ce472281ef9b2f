//! What the manager decides: children, slots, orders, statuses, RBAC, rollouts, labels and admission.
//!
//! Every decision about a namespace is a function of one [`namespace::Namespace`], and the manager remembers nothing
//! else. So any replica can take over at any point.

pub mod access;
pub mod admission;
pub mod children;
mod conditions;
mod handovers;
pub mod label;
mod leases;
mod migration;
pub mod namespace;
mod plan;
pub mod rollout;
mod slots;
pub mod status;
#[cfg(test)]
mod tests;
pub mod unmeshed;
