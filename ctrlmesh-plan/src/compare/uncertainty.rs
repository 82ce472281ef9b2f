//! Finds every reason why the shadows may have done less than a real operator would. No data is never a pass.

use std::collections::BTreeSet;

use ctrlmesh_api::resource::ShardingConfig;
use kube::ResourceExt;

use super::outcome::{ShadowOutcome, ShadowOutcomes};
use super::plan::{Uncertainty, UncertaintyCause};
use crate::record::{ShadowRecording, UsedLock};

/// How many writes of unknown effect are named.
const MAX_UNKNOWN_WRITES: usize = 5;

impl ShadowOutcomes {
    /// `shards` are those of the changed operator.
    pub fn uncertainties(&self, shards: &[ShardingConfig]) -> Vec<Uncertainty> {
        let of_today = self.control.iter().chain(&self.second_control).map(|it| ("today's operator", it));
        let all: Vec<_> =
            self.candidate.iter().map(|it| ("the changed operator", it)).chain(of_today).collect();
        let mut found: Vec<_> = all.iter().filter_map(|(whose, shadow)| unsettled(whose, shadow)).collect();
        // The shadows that were stopped when another failed have not got far enough to be compared.
        if found.is_empty() && !self.candidate.is_empty() {
            found.extend(self.shortcomings().into_iter().map(|it| UncertaintyCause::Stalled.because(it)));
        }
        found.extend(unrecorded(&all.iter().map(|(_, it)| &it.recording).collect::<Vec<_>>()));
        found.extend(self.candidate.iter().find_map(|shadow| unlisted_lock(shadow, shards)));
        found
    }

    /// The signs that the changed operator is quiet because it is stuck.
    fn shortcomings(&self) -> Vec<String> {
        let [today, changed] = [&self.control, &self.candidate].map(|all| all.iter().map(|it| &it.recording));
        let denied = |it: &ShadowRecording| it.progress.denied_reads.clone();
        let known: BTreeSet<_> = today.clone().flat_map(denied).collect();
        let mut signs = Vec::from_iter(&changed.clone().flat_map(denied).collect::<BTreeSet<_>>() - &known);
        let has_led = |it: &ShadowRecording| it.progress.locks.iter().any(|lock| lock.is_held);
        if today.clone().any(has_led) && !changed.clone().all(has_led) {
            signs.push("takes no leader lock".to_owned());
        }
        if today.clone().any(|it| !it.writes.is_empty()) && changed.clone().all(|it| it.written.is_empty()) {
            signs.push("writes nothing at all".to_owned());
        }
        signs.iter().map(|sign| format!("unlike today's, the changed operator {sign}")).collect()
    }
}

fn unsettled(whose: &str, shadow: &ShadowOutcome) -> Option<Uncertainty> {
    let shard = shadow.shard.as_ref().map(|shard| format!(" in shard {shard}")).unwrap_or_default();
    let reason = format!("the shadow of {whose}{shard} {}", shadow.failure.as_ref()?);
    Some(Uncertainty { log: shadow.log.clone(), ..UncertaintyCause::Unsettled.because(reason) })
}

/// What the shadows have tried, and the recordings cannot show.
fn unrecorded(recordings: &[&ShadowRecording]) -> Vec<Uncertainty> {
    let mut found = Vec::new();
    let calls = recordings.iter().flat_map(|it| &it.outside_calls);
    let refused: BTreeSet<_> =
        calls.filter_map(|(host, is_refused)| is_refused.then_some(host.as_str())).collect();
    if !refused.is_empty() {
        let hosts = Vec::from_iter(refused).join(", ");
        let reason =
            format!("calls to {hosts} were refused, and what the operator does next may depend on them");
        found.push(UncertaintyCause::OutsideCall.because(reason));
    }
    let unknown: BTreeSet<_> = recordings.iter().flat_map(|it| &it.unknown_writes).collect();
    let named = unknown.iter().take(MAX_UNKNOWN_WRITES).map(|it| format!("the request to {it}"));
    let more = (unknown.len() > MAX_UNKNOWN_WRITES)
        .then(|| format!("{} more requests", unknown.len() - MAX_UNKNOWN_WRITES));
    found.extend(
        named.chain(more).map(|it| UncertaintyCause::NoDryRun.because(format!("a dry run cannot show {it}"))),
    );
    if let cut @ 1.. = recordings.iter().map(|it| it.cut).sum::<usize>() {
        let reason = format!("the recording was cut: there was no memory for the writes to {cut} objects");
        found.push(UncertaintyCause::Cut.because(reason));
    }
    found
}

/// Every shadow leads, since its locks are in memory. Of real shards, only one would hold a lock that is not listed.
fn unlisted_lock(shadow: &ShadowOutcome, shards: &[ShardingConfig]) -> Option<Uncertainty> {
    let shard = shards.iter().find(|it| Some(it.name_any()) == shadow.shard).filter(|_| shards.len() > 1)?;
    let is_listed = |lock: &UsedLock| {
        shard.spec.locks().iter().any(|it| {
            it.matches(&lock.name)
                && it.namespace.as_ref().is_none_or(|it| *it == lock.namespace)
                && it.plural().map_or(lock.is_builtin(), |it| it == lock.resource.plural())
        })
    };
    let mut locks = shadow.recording.progress.locks.iter();
    let entry = locks.find(|it| it.is_contended(&shadow.pod) && !is_listed(it))?.as_entry();
    Some(UncertaintyCause::UnlistedLock.because(format!(
        "the shards would all compete for one lock, so only one of them would run; add {entry} to spec.controller.locks"
    )))
}
