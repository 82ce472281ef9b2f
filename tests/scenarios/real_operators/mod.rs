//! Operators that know nothing of ctrlmesh, under the policies that the docs give for them.
//!
//! `real-operators::comparison` runs each unsharded and in shards. `real-operators::adopt` does that under the
//! policy that `ctrlmesh adopt` finds. `real-operators::breaker` takes ten minutes.
//!
//! Needs: node, ctrlmesh:dev, kube-controller-manager, kopf, java-operator-sdk

mod adopt;
mod audit;
mod breaker;
mod comparison;
pub mod deployment;
mod kubelet;
mod state;
pub mod subjects;

use std::fs;
use std::time::Duration;

use anyhow::Context;
use ctrlmesh_tests::sandbox::CHECKOUT;
use ctrlmesh_tests::{Result, Value};

/// Several runtimes start at once here, and after a reshard a new leader waits for the old one's lock to expire.
const LONG_TIMEOUT: Duration = Duration::from_mins(5);

/// The resource `name` from a YAML block of a page in `docs/`, so that what is tested is what a user copies.
pub fn documented(page: &str, name: &str) -> Result<Value> {
    let text = fs::read_to_string(format!("{CHECKOUT}/docs/{page}"))?;
    let blocks = text.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let mut resources = blocks.filter_map(|block| serde_saphyr::from_str::<Value>(block).ok());
    let found = resources.find(|it| it["kind"].is_string() && it["metadata"]["name"] == name);
    found.with_context(|| format!("docs/{page} has no resource called {name}"))
}

/// The items of an array, or none.
pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// A string, or the empty one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
