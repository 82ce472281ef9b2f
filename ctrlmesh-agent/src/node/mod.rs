//! Node mode: one privileged process serves every meshed pod of its node.
//!
//! 1. [`run`](mod@run) watches the node's pods, and keeps the meshed ones in the [`pod_registry`].
//! 2. Each pod has a [`pod_supervisor`], a task on the main thread. It looks for the pod's [`sandbox`] whenever the
//!    [`cgroup_watcher`] says that one may have appeared.
//! 3. The supervisor starts a [`worker`]: a thread in the pod's network namespace, which does what a sidecar would.
//! 4. In an upgrade, the old agent's worker passes the pod's sockets to the new agent's in a [`hot_restart`].

mod cgroup_watcher;
mod context;
mod hot_restart;
mod pod_registry;
mod pod_supervisor;
mod registered_pod;
mod run;
mod sandbox;
mod worker;

pub use self::run::run;
