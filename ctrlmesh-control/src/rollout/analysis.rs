//! One check of a rollout: reads each metric and compares its value with the allowed range.

use std::collections::BTreeSet;

use ctrlmesh_api::lease::LEASE_DURATION;
use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{MetricReading, ReadingResult, RolloutMetricSpec, RolloutPhase, RolloutStatus};
use ctrlmesh_api::root::metric::BuiltinMetric;
use ctrlmesh_api::root::rollout::VARIABLES;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::Number;

use super::metric::{MetricValue, ShardMeasurements};
use super::pods::ShardPods;
use super::snapshot::RolloutSnapshot;

impl<'a> RolloutSnapshot<'a> {
    /// Whether it is time for a check. A check waits for a new report from each pod, so that none passes on the data
    /// that the last one saw.
    pub(super) fn check_is_due(&self, status: &RolloutStatus) -> bool {
        let (elapsed, interval) = (self.elapsed(status.checks.last_time.as_ref()), self.settings.interval());
        elapsed >= interval && (!self.awaits_new_counts(status) || elapsed >= interval + LEASE_DURATION)
    }

    /// Whether the reports cover a whole interval in which the new revision has run its shards.
    pub(super) fn is_warm(&self, status: &RolloutStatus) -> bool {
        let (since, interval) = (self.elapsed(status.since.as_ref()), self.settings.interval());
        let covers = |pod: &&MeshedPod| {
            let lease = self.namespace.leases.get(&pod.uid).filter(|it| it.report.is_some());
            lease.is_none_or(|it| since >= self.elapsed(Some(&Time(it.renewed))) + interval)
        };
        match status.phase {
            RolloutPhase::Analyzing => since >= interval && self.new_revision_pods(status).iter().all(covers),
            phase => phase == RolloutPhase::AwaitingApproval,
        }
    }

    /// The Prometheus queries whose results [`Self::advance`] needs now.
    pub fn queries(&self) -> Vec<String> {
        let is_due =
            |it: &&RolloutStatus| it.phase.is_in_progress() && !it.promoted_fully && self.check_is_due(it);
        let Some(status) = self.stored_status().filter(is_due).filter(|it| self.is_warm(it)) else {
            return Vec::new();
        };
        let queries = self.settings.analysis.metrics.iter().filter_map(|it| it.query.as_deref());
        queries.map(|query| self.fill_in(query, status)).collect()
    }

    /// The result of each metric, for the shards that have the new revision.
    pub(super) fn readings(&self, status: &RolloutStatus) -> Vec<MetricReading> {
        let mut groups = self.pods_by_shard();
        groups.retain(|group| status.updated_shards.contains(&group.shard));
        groups.sort_by_key(|group| status.current_shard() == Some(&group.shard));
        let measurements: Vec<_> =
            groups.iter().map(|group| (group.shard.as_str(), self.measurements(group, status))).collect();

        let mut readings = Vec::new();
        for metric in self.settings.metrics() {
            readings.extend(match (&metric.query, BuiltinMetric::named(&metric.name)) {
                (Some(query), _) => Some(self.read_query(&metric, query, status)),
                // A shard that has passed is still measured, and the worst shard counts.
                (None, builtin) => builtin.and_then(|builtin| {
                    let each = measurements.iter().map(|(shard, measurements)| {
                        compare_to_range(&metric, shard, measurements.measure(builtin), self.is_warm(status))
                    });
                    each.max_by_key(|it| it.result)
                }),
            });
        }
        readings.extend(self.too_few_writes(status));
        readings
    }

    /// The pods of one shard that run its approved revision.
    fn approved_pods(&self, group: &ShardPods<'a>, status: &RolloutStatus) -> Vec<&'a MeshedPod> {
        group
            .pods
            .iter()
            .copied()
            .filter(|pod| self.runs(pod, status.approved(&group.shard), status))
            .collect()
    }

    fn measurements(&self, group: &ShardPods<'a>, status: &RolloutStatus) -> ShardMeasurements {
        let pods = self.approved_pods(group, status);
        let rules =
            pods.iter().filter_map(|pod| self.namespace.report(pod)).flat_map(|report| &report.breakers);
        // A breaker that was open before the rollout is inherited from the stable revision, and may be the reason for
        // the new one.
        let start = status.started_at.as_ref().map(|time| time.0);
        let opened = rules.filter(|it| it.opened_at.as_ref().is_some_and(|time| Some(time.0) >= start));
        let open: BTreeSet<_> = opened.map(|it| (&it.breaker, &it.rule)).collect();
        ShardMeasurements {
            own: status.traffic.updated.get(&group.shard).copied().unwrap_or_default(),
            stable: status.traffic.stable,
            pods: pods.len(),
            open_breakers: open.len(),
            restarts: pods.iter().fold(0, |sum, pod| sum.saturating_add(pod.restarts)),
        }
    }

    /// A reading with no data, for as long as the canary has made fewer than `minWrites` writes.
    fn too_few_writes(&self, status: &RolloutStatus) -> Option<MetricReading> {
        let (canary, wanted) = (status.updated_shards.first()?, self.settings.analysis.min_writes);
        let writes = status.traffic.updated.get(canary).map_or(0, |it| it.writes);
        (writes < u64::from(wanted)).then(|| MetricReading {
            name: "minWrites".to_owned(),
            result: ReadingResult::NoData,
            message: format!("is {wanted}, and shard {canary} has made {writes}"),
        })
    }

    /// The reading of a metric that Prometheus gives. Every series must be in range.
    fn read_query(&self, metric: &RolloutMetricSpec, query: &str, status: &RolloutStatus) -> MetricReading {
        let shard = status.current_shard().unwrap_or_default();
        let answer = self.inputs.answers.get(&self.fill_in(query, status)).filter(|_| self.is_warm(status));
        let values = match answer {
            Some(Ok(values)) => values,
            Some(Err(why)) => return compare_to_range(metric, shard, Err(why), true),
            None => {
                return compare_to_range(
                    metric,
                    shard,
                    Err("the new revision has yet to run for an interval"),
                    true,
                );
            }
        };
        let each = values.iter().map(|&number| match number.is_nan() {
            true => Err("the query gives NaN"),
            false => Ok(MetricValue { number, can_be_too_low: true }),
        });
        let worst = each.map(|value| compare_to_range(metric, shard, value, true)).max_by_key(|it| it.result);
        worst.unwrap_or_else(|| compare_to_range(metric, shard, Err("the query matches no series"), true))
    }

    /// Replaces the variables in `query`, such as `$shard` and `$pods`.
    fn fill_in(&self, query: &str, status: &RolloutStatus) -> String {
        let shard = status.current_shard().unwrap_or_default();
        let group = self.pods_by_shard().into_iter().find(|group| group.shard == shard);
        let pods = group.iter().flat_map(|group| self.approved_pods(group, status)).map(MeshedPod::name);
        let values = [
            self.namespace.name.clone(),
            shard.to_owned(),
            pods.collect::<Vec<_>>().join("|"),
            status.approved(shard).to_owned(),
            format!("{}s", self.settings.interval().as_secs()),
        ];
        VARIABLES
            .iter()
            .zip(values)
            .fold(query.to_owned(), |query, (name, value)| query.replace(name, &value))
    }
}

/// Compares `value` with the metric's range. Until the revision `is_warm` it cannot fail a minimum, because the value
/// may be low only because the operator has yet to start work.
fn compare_to_range(
    metric: &RolloutMetricSpec,
    shard: &str,
    value: Result<MetricValue, &str>,
    is_warm: bool,
) -> MetricReading {
    let bound = |bound: &Option<Number>| bound.as_ref().and_then(Number::as_f64);
    let (result, message) = match value {
        Err(why) => (ReadingResult::NoData, format!("has no data in shard {shard}: {why}")),
        Ok(MetricValue { number, can_be_too_low }) => {
            let found = format!("is {} in shard {shard}", rounded(number));
            match (
                bound(&metric.min).filter(|min| number < *min),
                bound(&metric.max).filter(|max| number > *max),
            ) {
                (_, Some(max)) => (ReadingResult::Failed, format!("{found}, over its max of {max}")),
                (Some(min), _) if is_warm && can_be_too_low => {
                    (ReadingResult::Failed, format!("{found}, under its min of {min}"))
                }
                (Some(min), _) => (
                    ReadingResult::NoData,
                    format!("{found}, with too little to hold it to its min of {min}"),
                ),
                (None, None) => (ReadingResult::Passed, found),
            }
        }
    };
    MetricReading { name: metric.name.clone(), result, message }
}

/// Rounds `number` to four significant digits.
fn rounded(number: f64) -> f64 {
    format!("{number:.3e}").parse().unwrap_or(number)
}
