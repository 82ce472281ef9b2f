//! The end-to-end tests, one module a behaviour. `cargo xtask e2e NAME` runs those whose path contains NAME.
//!
//! They are one binary so that they link once and share one cluster.

mod crds;
mod example_operator;
mod harness;
mod install;
mod stock_clients;
