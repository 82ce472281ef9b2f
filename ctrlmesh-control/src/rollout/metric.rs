//! Computes a rollout's built-in metrics from what the agents have reported.

use ctrlmesh_api::resource::RequestCounts;
use ctrlmesh_api::root::metric::BuiltinMetric;

/// An error rate is taken over at least this many requests, so that one error at start-up is no failure.
const MIN_REQUESTS: u64 = 20;

/// What has been measured of the new revision in one shard.
pub struct ShardMeasurements {
    /// The new revision's requests in this shard.
    pub own: RequestCounts,
    /// The stable revision's requests, with their time added up over its shards.
    pub stable: RequestCounts,
    /// How many pods of the shard have the new revision.
    pub pods: usize,
    /// How many breakers have opened in those pods during the rollout.
    pub open_breakers: usize,
    /// How often those pods have restarted.
    pub restarts: u32,
}

/// A metric's value.
#[derive(Clone, Copy)]
pub struct MetricValue {
    pub number: f64,
    /// Whether a low number means anything. It does not if the stable shards have been as idle.
    pub can_be_too_low: bool,
}

/// Divides a count by what a stable shard would have counted in the same time, or by 1 if that is more.
fn relative_to_stable(
    (count, millis): (u64, u64),
    (stable, stable_millis): (u64, u64),
) -> Result<MetricValue, &'static str> {
    if stable_millis == 0 && count > 0 {
        return Err("no pod of the stable revision has reported");
    }
    let expected = stable as f64 * millis as f64 / stable_millis.max(1) as f64;
    Ok(MetricValue { number: count as f64 / expected.max(1.0), can_be_too_low: expected >= 1.0 })
}

impl ShardMeasurements {
    /// The value of `metric`, or why it has none.
    pub fn measure(&self, metric: BuiltinMetric) -> Result<MetricValue, &'static str> {
        let ShardMeasurements { own, stable, .. } = self;
        let plain = |number| Ok(MetricValue { number, can_be_too_low: true });
        match metric {
            BuiltinMetric::OpenBreakers | BuiltinMetric::Restarts if self.pods == 0 => {
                Err("no pod has the new revision yet")
            }
            BuiltinMetric::OpenBreakers => plain(self.open_breakers as f64),
            BuiltinMetric::Restarts => plain(self.restarts.into()),
            _ if own.requests == 0 => Err("no request has been reported"),
            BuiltinMetric::ErrorRate => plain(own.errors as f64 / own.requests.max(MIN_REQUESTS) as f64),
            BuiltinMetric::WriteRate => {
                relative_to_stable((own.writes, own.millis), (stable.writes, stable.millis))
            }
            BuiltinMetric::DeleteRate => {
                relative_to_stable((own.deletes, own.millis), (stable.deletes, stable.millis))
            }
        }
    }
}
