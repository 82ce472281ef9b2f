//! 5,000 objects and their children in one namespace go through 1, 4, 2 and 6 shards under `by: Object`, by scaling
//! alone and under constant writes. The audit log must show one writer, and every object must end up reconciled.
//!
//! Needs: node, ctrlmesh:dev, widget-operator:v1, kube-controller-manager

mod controller_manager;
mod example;
mod history;

use std::time::Duration;

use ctrlmesh_tests::{Result, Value, json, progress};
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep};

use self::history::ScalingStep;

const NAMESPACE: &str = "shop";
const OBJECTS: usize = 5000;
/// The first so many objects keep being changed.
const BUSY_OBJECTS: usize = 48;
const SHARD_COUNTS: [u32; 4] = [1, 4, 2, 6];
/// For how long the shards work between two changes.
const BETWEEN_STEPS: Duration = Duration::from_secs(20);

/// The name of an object. Those of its children begin with it and a dash.
fn name(number: usize) -> String {
    format!("item-{number}")
}

/// A copy of `original`, which is part of object 0, for object `number`. It has the UIDs of `family` replaced too.
fn copy(original: &Value, family: &[Value], number: usize) -> Result<Value> {
    let mut text = original.to_string().replace(&name(0), &name(number));
    for (index, member) in family.iter().enumerate() {
        let uid = member["metadata"]["uid"].as_str().unwrap_or_default();
        text = text.replace(uid, &format!("{index:08x}-0000-4000-8000-{number:012x}"));
    }
    let mut copy: Value = serde_json::from_str(&text)?;
    copy["metadata"]["resourceVersion"] = json!("");
    Ok(copy)
}

/// Goes through [`SHARD_COUNTS`]. `scale` must return when the handover is over and each shard is at work.
async fn through_each_size(mut scale: impl AsyncFnMut(u32) -> Result<()>) -> Result<Vec<ScalingStep>> {
    let mut steps = Vec::new();
    for shards in SHARD_COUNTS {
        let began = if steps.is_empty() { Timestamp::MIN } else { Timestamp::now() };
        scale(shards).await?;
        steps.push(ScalingStep { shards, began, settled: Timestamp::now() });
        progress(format!("{shards} shards have settled at {:.0}", Timestamp::now()));
        sleep(BETWEEN_STEPS).await;
    }
    Ok(steps)
}

/// Retries a check at long intervals, since it may list every object.
async fn until_all_is_reconciled(check: impl AsyncFn() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_mins(15);
    loop {
        match check().await {
            Err(error) if Instant::now() < deadline => {
                progress(format!("not yet: {error:.200}"));
                sleep(Duration::from_secs(15)).await;
            }
            outcome => return outcome,
        }
    }
}
