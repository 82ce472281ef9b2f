//! Finds every reason why the shadows may have done less than a real operator would. No data is never a pass.

use std::collections::BTreeSet;

use ctrlmesh_api::resource::ShardingConfig;
use kube::ResourceExt;

use super::plan::Uncertainty;
use super::{ShadowOutcome, ShadowOutcomes};
use crate::record::UsedLock;

/// How many writes of unknown effect are named.
const MAX_UNKNOWN_WRITES: usize = 5;

impl ShadowOutcomes {
    /// `shards` are those of the changed operator.
    pub fn uncertainties(&self, shards: &[ShardingConfig]) -> Vec<Uncertainty> {
        let of_today = self.control.iter().chain(&self.second_control).map(|it| ("today's operator", it));
        let all: Vec<_> =
            self.candidate.iter().map(|it| ("the changed operator", it)).chain(of_today).collect();
        let mut found: Vec<_> = all.iter().filter_map(|(whose, shadow)| unsettled(whose, shadow)).collect();
        let recordings = || all.iter().map(|(_, it)| &it.recording);
        let mut reasons = Vec::new();

        let refused: BTreeSet<_> = recordings()
            .flat_map(|it| &it.outside_calls)
            .filter(|it| *it.1)
            .map(|it| it.0.as_str())
            .collect();
        if !refused.is_empty() {
            let hosts = Vec::from_iter(refused).join(", ");
            reasons.push(format!(
                "calls to {hosts} were refused, and what the operator does next may depend on them"
            ));
        }
        let unknown: BTreeSet<_> = recordings().flat_map(|it| &it.unknown_writes).collect();
        reasons.extend(
            unknown
                .iter()
                .take(MAX_UNKNOWN_WRITES)
                .map(|it| format!("a dry run cannot show the request to {it}")),
        );
        if let Some(more @ 1..) = unknown.len().checked_sub(MAX_UNKNOWN_WRITES) {
            reasons.push(format!("a dry run cannot show {more} more requests"));
        }
        if let cut @ 1.. = recordings().map(|it| it.cut).sum::<usize>() {
            reasons
                .push(format!("the recording was cut: there was no memory for the writes to {cut} objects"));
        }
        reasons.extend(
            self.new_forbidden_gets().map(|it| format!("RBAC does not let the changed operator get {it}")),
        );
        reasons.extend(self.candidate.iter().find_map(|shadow| unlisted_lock(shadow, shards)));
        found.extend(reasons.into_iter().map(Uncertainty::from));
        found
    }

    fn new_forbidden_gets(&self) -> impl Iterator<Item = &String> {
        let gets: BTreeSet<_> = self.candidate.iter().flat_map(|it| &it.recording.forbidden_gets).collect();
        gets.into_iter()
            .filter(|it| self.control.iter().all(|shadow| !shadow.recording.forbidden_gets.contains(*it)))
    }
}

fn unsettled(whose: &str, shadow: &ShadowOutcome) -> Option<Uncertainty> {
    let shard = shadow.shard.as_ref().map(|shard| format!(" in shard {shard}")).unwrap_or_default();
    Some(Uncertainty {
        reason: format!("the shadow of {whose}{shard} {}", shadow.failure.as_ref()?),
        log: shadow.log.clone(),
    })
}

/// Every shadow leads, since its locks are in memory. Of real shards, only one would hold a lock that is not listed.
fn unlisted_lock(shadow: &ShadowOutcome, shards: &[ShardingConfig]) -> Option<String> {
    let shard = shards.iter().find(|it| Some(it.name_any()) == shadow.shard).filter(|_| shards.len() > 1)?;
    let is_listed = |lock: &&UsedLock| {
        shard.spec.locks().iter().any(|it| {
            it.matches(&lock.name)
                && it.namespace.as_ref().is_none_or(|it| *it == lock.namespace)
                && it.plural().map_or(lock.is_builtin(), |it| it == lock.resource.plural())
        })
    };
    let lock = shadow
        .recording
        .progress
        .locks
        .iter()
        .filter(|it| it.is_contended(&shadow.pod))
        .find(|it| !is_listed(it))?;
    Some(format!(
        "the shards would all compete for one lock, so only one of them would run; add {} to spec.controller.locks",
        lock.as_entry()
    ))
}
