//! The controller, which only the leader runs. It reconciles each namespace in which something has changed.
//!
//! A namespace is reconciled whole, because its pods, reports and resources all affect each other. The decisions
//! are in [`ctrlmesh_control`].
//!
//! The watches in [`caches`] push namespaces to the [`queue`]. [`run()`] takes each from there and passes a snapshot
//! of it to [`reconcile`], which lists the steps in order. Each step has a file of its own: [`roots`], [`status`],
//! [`handover`], [`sharded_webhooks`], [`rbac`] and [`rollout`].

mod caches;
mod handover;
mod handover_timer;
mod namespace_list;
mod pods;
mod prometheus;
mod queue;
mod rbac;
mod reconcile;
mod rehearsal;
mod rollout;
mod roots;
mod run;
mod sharded_webhooks;
mod status;
#[cfg(test)]
mod tests;
mod watch_cache;
mod workloads;

pub use self::prometheus::PrometheusClient;
pub use self::run::run;
