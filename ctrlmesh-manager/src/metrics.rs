//! The manager's metrics. Their label values are our own words or the names of resources, so none needs escaping.

use std::fmt;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// In seconds, up to the timeout of a reconcile or a webhook.
const CALL_BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
const HANDOVER_BUCKETS: [f64; 11] = [1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];

type FixedLabels<const COUNT: usize> = [(&'static str, &'static str); COUNT];

/// What one replica counts. The help of each is in [`Self::default`].
pub struct ManagerMetrics {
    pub leader: Gauge,
    pub reconciles: Family<FixedLabels<1>, Counter>,
    pub reconcile_duration: Histogram,
    pub queue_depth: Gauge,
    pub queue_wait: Histogram,
    pub handover_duration: Histogram,
    pub handover_start: Family<[(&'static str, String); 2], Gauge>,
    pub webhook_duration: Family<FixedLabels<2>, Histogram>,
    pub certificate_expiry: Family<FixedLabels<1>, Gauge>,
    registry: Registry,
}

impl Default for ManagerMetrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("ctrlmesh_manager");
        registry.register(
            "build",
            "The manager's version",
            Info::new([("version", env!("CARGO_PKG_VERSION"))]),
        );
        let (to, of_call): (_, fn() -> Histogram) = (&mut registry, || Histogram::new(CALL_BUCKETS));
        Self {
            leader: add(to, "leader", "1 while this replica runs the controller", Gauge::default()),
            reconciles: add(to, "reconciles", "Reconciles of a namespace", Family::default()),
            reconcile_duration: add(to, "reconcile_duration_seconds", "How long a reconcile took", of_call()),
            queue_depth: add(to, "queue_depth", "Namespaces that wait for a reconcile", Gauge::default()),
            queue_wait: add(to, "queue_wait_seconds", "How late a reconcile began", of_call()),
            handover_duration: add(
                to,
                "handover_duration_seconds",
                "How long a handover waited for its pods",
                Histogram::new(HANDOVER_BUCKETS),
            ),
            handover_start: add(
                to,
                "handover_start_timestamp_seconds",
                "When this replica first saw a handover that is still under way",
                Family::default(),
            ),
            webhook_duration: add(
                to,
                "webhook_duration_seconds",
                "How long an admission call took",
                Family::new_with_constructor(of_call),
            ),
            certificate_expiry: add(
                to,
                "certificate_expiry_timestamp_seconds",
                "When the certificate expires that the webhooks are served with",
                Family::default(),
            ),
            registry,
        }
    }
}

/// Registers `metric`, and returns a handle to it.
fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl ManagerMetrics {
    /// The text for Prometheus.
    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut rendered = String::new();
        text::encode(&mut rendered, &self.registry).map(|()| rendered)
    }

    /// Counts this replica as the leader until the result is dropped.
    pub fn lead(&self) -> LeaderMetrics<'_> {
        self.leader.set(1);
        // A rate needs the zero before the first failure.
        for result in ["success", "conflict", "error"] {
            drop(self.reconciles.get_or_create(&[("result", result)]));
        }
        LeaderMetrics(self)
    }
}

/// Clears the gauges that are true only of a leader, when it is dropped.
pub struct LeaderMetrics<'a>(&'a ManagerMetrics);

impl Drop for LeaderMetrics<'_> {
    fn drop(&mut self) {
        self.0.leader.set(0);
        self.0.queue_depth.set(0);
        self.0.handover_start.clear();
    }
}

#[cfg(test)]
impl ManagerMetrics {
    /// The value of the series that is written as `series`, without the common prefix.
    pub fn value(&self, series: &str) -> Option<f64> {
        let start = format!("ctrlmesh_manager_{series} ");
        self.render().unwrap().lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn names(text: &str) -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("ctrlmesh_manager_")).map(str::to_owned).collect()
    }

    #[test]
    fn alerts_the_dashboard_and_the_manual_use_real_metrics() {
        let metrics = ManagerMetrics::default();
        let _leading = metrics.lead();
        metrics.handover_start.get_or_create(&[("a", String::new()), ("b", String::new())]).set(1);
        metrics.webhook_duration.get_or_create(&[("a", ""), ("b", "")]).observe(1.0);
        metrics.certificate_expiry.get_or_create(&[("a", "")]).set(1);
        let rendered = metrics.render().unwrap();
        let samples =
            names(&rendered.lines().filter(|it| !it.starts_with('#')).collect::<Vec<_>>().join("\n"));
        let used_in = |file: &str| {
            names(&std::fs::read_to_string(format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"))).unwrap())
        };
        for file in ["deploy/monitoring/alerts.yaml", "deploy/monitoring/dashboard.json"] {
            let used = used_in(file);
            assert!(!used.is_empty() && used.is_subset(&samples), "{file}: {:?}", used.difference(&samples));
        }
        let family = |name: &String| {
            ["_bucket", "_count", "_sum"]
                .iter()
                .find_map(|it| name.strip_suffix(it))
                .unwrap_or(name)
                .to_owned()
        };
        assert_eq!(used_in("docs/monitoring.md"), samples.iter().map(family).collect());
    }
}
