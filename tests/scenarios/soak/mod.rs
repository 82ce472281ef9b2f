//! Half an hour of churn leaves the agent's memory and descriptors where they were.
//!
//! One pod takes its policy from a file and one from the cluster. `CTRLMESH_SOAK_SECONDS` sets another length.

mod churn;

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ctrlmesh_tests::{Cluster, EchoKubelet, Result, progress};
use tokio::time::sleep_until;

use self::churn::{Churn, PolicySource};

const SECONDS: &str = "CTRLMESH_SOAK_SECONDS";
const ROUND: Duration = Duration::from_secs(2);
/// The allocator's own wander. Over a whole run it comes to a few bytes for each request.
const MEMORY_MAY_GROW: u64 = 512 << 10;

/// Taken between two rounds.
#[derive(Clone, Copy)]
struct Sample {
    /// `RssAnon`: the rest of what is resident is the program's file, which the kernel takes and gives as it likes.
    memory: u64,
    descriptors: u64,
}

#[tokio::test]
async fn memory_and_descriptors_stay_flat() -> Result<()> {
    let seconds = env::var(SECONDS).map_or(Ok(1800), |text| text.parse());
    let length = Duration::from_secs(seconds.with_context(|| format!("{SECONDS} must be a number"))?);
    // The agents' own connections come and go too.
    let cluster = Cluster::builder().flag("--goaway-chance=0.005").start().await?;
    let (_manager, kubelet) = (cluster.manager().await?, EchoKubelet::start(&cluster).await?);
    let mut pods = Vec::new();
    for source in [PolicySource::File, PolicySource::Cluster] {
        pods.push((source, Churn::start(&cluster, &kubelet, source).await?, Vec::new()));
    }

    let started = Instant::now();
    for round in (0..).take_while(|_| started.elapsed() < length) {
        let next = Instant::now() + ROUND;
        for (source, churn, samples) in &mut pods {
            let agent = churn.pod.agent();
            let sample =
                Sample { memory: agent.memory("RssAnon")?, descriptors: agent.descriptors()? as u64 };
            if round % 30 == 0 {
                progress(format!("{:.0?}, {source:?}: {sample}", started.elapsed()));
            }
            samples.push(sample);
            churn.round(round).await.with_context(|| format!("in round {round} of {source:?}"))?;
        }
        sleep_until(next.into()).await;
    }

    for (source, churn, samples) in &pods {
        let medians = medians_by_fifth(samples)?.map(|sample| sample.to_string()).join("; ");
        let (rounds, requests) = (samples.len(), churn.requests().await?);
        progress(format!("{source:?}: {rounds} rounds, {requests} requests. Medians by fifth: {medians}"));
    }
    pods.iter().try_for_each(|(source, _, samples)| check_flat(samples).context(format!("{source:?}")))
}

fn medians_by_fifth(samples: &[Sample]) -> Result<[Sample; 5]> {
    ensure!(samples.len() >= 5, "{} rounds are too few to judge", samples.len());
    Ok(std::array::from_fn(|fifth| {
        let part = &samples[fifth * samples.len() / 5..(fifth + 1) * samples.len() / 5];
        let median = |of: fn(&Sample) -> u64| {
            let mut values: Vec<_> = part.iter().map(of).collect();
            values.sort_unstable();
            values[values.len() / 2]
        };
        Sample { memory: median(|it| it.memory), descriptors: median(|it| it.descriptors) }
    }))
}

/// In the first fifth, tables and pools fill to their caps. So the last is compared with the second.
fn check_flat(samples: &[Sample]) -> Result<()> {
    let [_, early, _, _, late] = medians_by_fifth(samples)?;
    // One connection to the apiserver may be winding down.
    let is_flat = late.memory <= early.memory + MEMORY_MAY_GROW && late.descriptors <= early.descriptors + 1;
    ensure!(is_flat, "the agent grew from {early} to {late}");
    Ok(())
}

impl std::fmt::Display for Sample {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} KiB, {} descriptors", self.memory >> 10, self.descriptors)
    }
}

#[test]
fn a_slow_leak_is_not_flat() {
    let run = |sample: fn(u64) -> (u64, u64)| {
        let samples = (0..900).map(sample).map(|(memory, descriptors)| Sample { memory, descriptors });
        check_flat(&samples.collect::<Vec<_>>()).is_ok()
    };
    assert!(run(|round| (round.min(100) << 20, 20 + round % 7)));
    assert!(!run(|round| (round << 10, 20)));
    assert!(!run(|round| (0, round / 200)));
}
