//! Who wrote each object and its children, and when, by the apiserver's audit log.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, ensure};
use ctrlmesh_tests::{BucketOwners, Result, Value, progress};
use k8s_openapi::jiff::Timestamp;

use super::{NAMESPACE, name};
use crate::real_operators::text;

/// One change of the workload's replicas.
#[derive(Debug)]
pub struct ScalingStep {
    pub shards: u32,
    pub began: Timestamp,
    /// By then no owner of an earlier step may write.
    pub settled: Timestamp,
}

/// A write that has reached the apiserver, whatever the answer.
#[derive(Debug)]
struct Write<'a> {
    received: Timestamp,
    answered: Timestamp,
    pod: &'a str,
    shard: u32,
}

/// Fails unless each object and its children were written only by the shards that `steps` give them, one after the
/// other, and some moved at each step. `pod` says which of the operator's pods has made a request, and the objects
/// with the numbers `left_out` are not checked.
pub fn ensure_one_writer(
    events: &[Value],
    pod: fn(&Value) -> &str,
    steps: &[ScalingStep],
    left_out: Range<usize>,
) -> Result<()> {
    let shards: BTreeMap<_, _> = events.iter().filter_map(|it| Some((pod(it), locked_shard(it)?))).collect();
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        let Some(number) = written_family(event).filter(|it| !left_out.contains(it)) else { continue };
        let shard = shards.get(pod(event)).with_context(|| format!("a pod with no lock made {event}"))?;
        let [received, answered] =
            ["requestReceivedTimestamp", "stageTimestamp"].map(|it| text(&event[it]).parse());
        let write = Write { received: received?, answered: answered?, pod: pod(event), shard: *shard };
        families.entry(name(number)).or_default().push(write);
    }

    let owners = Vec::from_iter(steps.iter().map(|it| BucketOwners::new(it.shards)));
    let mut moves = vec![0; steps.len()];
    for (top, writes) in &mut families {
        writes.sort_by_key(|it| it.received);
        let (mut step, mut previous) = (0, None::<(&Write<'_>, Timestamp)>);
        for write in &*writes {
            let may_write = |step: &usize| {
                owners[*step].shard_of(&format!("{NAMESPACE}/{top}")) == write.shard
                    && steps[*step].began <= write.received
                    && steps.get(step + 1).is_none_or(|next| write.received <= next.settled)
            };
            step = (step..steps.len())
                .find(may_write)
                .with_context(|| format!("{top} was not {write:?}'s in {steps:?}"))?;
            if let Some((other, busy_until)) = previous.filter(|(it, _)| it.pod != write.pod) {
                ensure!(busy_until <= write.received, "{top} had two writers: {other:?} and {write:?}");
                moves[step] += usize::from(other.shard != write.shard);
            }
            previous = Some((write, previous.map_or(write.answered, |(_, until)| until.max(write.answered))));
        }
    }
    let writes: usize = families.values().map(Vec::len).sum();
    progress(format!(
        "{writes} writes to {} objects and their children; moves at each step: {moves:?}",
        families.len()
    ));
    ensure!(moves[1..].iter().all(|count| *count > 0), "some step shows no handover");
    Ok(())
}

/// The number of the object that `event` writes, or whose child it writes.
fn written_family(event: &Value) -> Option<usize> {
    let number = text(&event["objectRef"]["name"]).strip_prefix("item-")?.split('-').next()?.parse().ok()?;
    is_real_write(event).then_some(number)
}

/// Whether `event` writes an object in the namespace. The fence makes a dry run of each write that it refuses.
pub fn is_real_write(event: &Value) -> bool {
    !matches!(text(&event["verb"]), "get" | "list" | "watch")
        && !text(&event["requestURI"]).contains("dryRun=All")
        && event["objectRef"]["namespace"] == NAMESPACE
        && event["objectRef"]["resource"] != "events"
}

/// The shard whose leader lock the request is for.
fn locked_shard(event: &Value) -> Option<u32> {
    let (_, shard) = text(&event["objectRef"]["name"]).split_once("---")?;
    shard.strip_suffix("-normal")?.rsplit('-').next()?.parse().ok()
}
