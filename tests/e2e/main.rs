//! The end-to-end tests, one module a behaviour. `cargo xtask e2e NAME` runs those whose path contains NAME.
//!
//! They are one binary so that they link once and share one cluster.

mod apiserver_alias;
mod bounded;
mod breakers;
mod classifier;
mod cli_cluster;
mod clusters;
mod crds;
mod debugging;
mod egress;
mod example_operator;
mod fail_closed;
mod fault_injection;
mod harness;
mod identity;
mod install;
mod leader_lock;
mod lifecycle;
mod limits;
mod list_forms;
mod manager;
mod narrowing;
mod node_agent;
mod node_budgets;
mod outages;
mod ownership;
mod pod_ca;
mod policy_reload;
mod refusals;
mod seeing;
mod service_mesh;
mod sessions;
mod sharding;
mod short_cut;
mod stock_clients;
mod transparency;
mod under_faults;
mod watches;
mod webhooks;
