//! Keeps bucket levels in a CircuitBreaker's status, so that a pod which replaces another does not start with full
//! buckets.

use std::collections::BTreeMap;

use ctrlmesh_api::resource::{CircuitBreaker, SavedBucketLevel};
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::report::AgentReport;
use ctrlmesh_policy::breaker::BreakerRules;
use ctrlmesh_policy::observed::ObservedResource;
use kube::ResourceExt;

use crate::snapshot::NamespaceSnapshot;

/// How many levels one status keeps. Beyond that, those with the most tokens are dropped.
const MAX_KEPT_LEVELS: usize = 512;
/// Levels that differ by less than this count as equal, so that a bucket which only refills causes no write.
const HALF_A_TOKEN: f64 = 0.5;

impl NamespaceSnapshot {
    /// For each bucket that is not full, the lowest level in each shard or workload.
    ///
    /// A level outlasts its pod and that pod's report. Only that pod can raise it.
    pub(super) fn bucket_levels(&self, observed: &ObservedResource<CircuitBreaker>) -> Vec<SavedBucketLevel> {
        let breaker = &observed.resource;
        let stored = breaker.status.as_ref().map_or(&[][..], |status| &status.buckets);
        // Under an invalid spec there is no telling how fast the buckets fill.
        if observed.error.is_some() {
            return stored.to_vec();
        }
        let reports = self.leases.values().filter_map(|lease| Some((lease, report_on(breaker, lease)?)));
        let reported: Vec<_> =
            reports.flat_map(|(lease, report)| levels_in(breaker, lease, report)).collect();
        if breaker.is_disabled() || (stored.is_empty() && reported.is_empty()) {
            return Vec::new();
        }

        let (rules, now) = (BreakerRules::compile([breaker]), self.now.as_duration().unsigned_abs());
        let tokens = |it: &SavedBucketLevel| rules.tokens_left(&it.level, now);
        let still_holds = |old: &&SavedBucketLevel| {
            let has_report = self.leases.get(&old.pod_uid).is_some_and(|it| report_on(breaker, it).is_some());
            let latest = reported.iter().find(|it| it.pod_uid == old.pod_uid && key(it) == key(old));
            let risen_by = latest.and_then(tokens).zip(tokens(old)).map(|(new, old)| new - old);
            !has_report || risen_by.is_some_and(|it| it < HALF_A_TOKEN)
        };
        let mut lowest = BTreeMap::new();
        for candidate in stored.iter().filter(still_holds).chain(&reported) {
            let Some(left) = tokens(candidate) else { continue };
            let known = lowest.entry(key(candidate)).or_insert((left, candidate));
            if left < known.0 - HALF_A_TOKEN {
                *known = (left, candidate);
            }
        }
        let mut kept: Vec<_> = lowest.into_values().collect();
        kept.sort_by(|a, b| a.0.total_cmp(&b.0));
        kept.truncate(MAX_KEPT_LEVELS);
        kept.sort_by_key(|(_, it)| key(it));
        kept.into_iter().map(|(_, it)| it.clone()).collect()
    }
}

/// The report in `lease`, if its agent has `breaker`. A shadow's report is ignored, because the tokens that it takes
/// must not count against other pods.
fn report_on<'a>(breaker: &CircuitBreaker, lease: &'a AgentLease) -> Option<&'a AgentReport> {
    lease.report.as_ref().filter(|report| report.held(breaker).is_some() && !report.shadow)
}

fn levels_in(breaker: &CircuitBreaker, lease: &AgentLease, report: &AgentReport) -> Vec<SavedBucketLevel> {
    let (shard, workload) = (report.shard.as_deref(), lease.workload.as_deref());
    let levels = report.buckets.get(&breaker.name_any()).into_iter().flatten();
    levels.map(|level| SavedBucketLevel::new(level.clone(), shard, workload, &lease.pod_uid)).collect()
}

fn key(it: &SavedBucketLevel) -> (&str, &str, Option<&str>, Option<&str>) {
    (&it.level.rule, it.level.cluster.stored(), it.shard.as_deref(), it.workload.as_deref())
}
