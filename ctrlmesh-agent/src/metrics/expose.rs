//! The metrics' names and help, and their text for Prometheus.

use std::collections::BTreeSet;
use std::fmt;

use ctrlmesh_api::resource::BreakerState;
use ctrlmesh_handover::report::ClusterHealth;
use ctrlmesh_policy::activity::{AgentActivity, ResourceCounters};
use ctrlmesh_policy::breaker::RuleSnapshot;
use ctrlmesh_policy::stuck::StuckWork;
use ctrlmesh_wire::cluster::ClusterId;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use super::{BUCKETS, Histogram, OtherCounts};
use crate::policy::PolicyHealth;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub type MetricLabels = Vec<(&'static str, String)>;
type MetricSamples = Vec<(MetricLabels, f64)>;

/// One pod's figures at one moment.
#[derive(Debug)]
pub struct MetricsSnapshot {
    /// What tells this pod's series from another's, where an agent serves several.
    pub labels: MetricLabels,
    pub activity: AgentActivity,
    pub counts: OtherCounts,
    pub clusters: Vec<ClusterHealth>,
    pub stuck: Vec<StuckWork>,
    pub health: PolicyHealth,
    pub is_ready: bool,
    pub has_lease_expired: bool,
    pub backend: String,
}

struct MetricFamily {
    /// Without `ctrlmesh_`, and without a counter's `_total`.
    name: &'static str,
    kind: MetricType,
    help: &'static str,
    read: fn(&MetricsSnapshot) -> MetricSamples,
}

const FAMILIES: &[MetricFamily] = &[
    MetricFamily {
        name: "agent_info",
        kind: Gauge,
        help: "Always 1. The labels give the agent's version and backend, and the pod's shard.",
        read: |it| {
            let shard = it.activity.shard.as_deref().unwrap_or_default();
            vec![(
                labels([("version", env!("CARGO_PKG_VERSION")), ("backend", &it.backend), ("shard", shard)]),
                1.0,
            )]
        },
    },
    MetricFamily {
        name: "ready",
        kind: Gauge,
        help: "1 if the pod has a policy and its shard is decided. At 0, its requests are refused.",
        read: |it| vec![(Vec::new(), u8::from(it.is_ready).into())],
    },
    MetricFamily {
        name: "lease_lapsed",
        kind: Gauge,
        help: "1 while the pod's writes are refused because the agent has not renewed its Lease.",
        read: |it| vec![(Vec::new(), u8::from(it.has_lease_expired).into())],
    },
    MetricFamily {
        name: "requests",
        kind: Counter,
        help: "Requests, by the code that the caller got and by who answered.",
        read: |it| {
            let samples = it.activity.requests.iter().map(|it| {
                let (verb, code) = (("verb", it.verb.as_str()), it.code.to_string());
                let all = [
                    verb,
                    ("group", &it.group),
                    ("resource", &it.resource),
                    ("code", &code),
                    ("outcome", &it.outcome),
                ];
                (in_cluster(labels(all), &it.cluster), it.count as f64)
            });
            samples.collect()
        },
    },
    MetricFamily {
        name: "open_watches",
        kind: Gauge,
        help: "Watches that are open.",
        read: |it| by_resource(it, None, |traffic| traffic.open_watches),
    },
    MetricFamily {
        name: "filtered_objects",
        kind: Counter,
        help: "List items and watch events that the shard's filter kept or dropped.",
        read: |it| {
            [by_resource(it, Some("kept"), |it| it.kept), by_resource(it, Some("dropped"), |it| it.dropped)]
                .concat()
        },
    },
    MetricFamily {
        name: "writes_outside_shard",
        kind: Counter,
        help: "Writes that were not the shard's to make, whether they passed or were refused.",
        read: |it| by_resource(it, None, |traffic| traffic.writes_outside_shard),
    },
    MetricFamily {
        name: "stuck",
        kind: Gauge,
        help: "1 while sharding keeps the operator from finishing some of its work on a resource, for this reason.",
        read: |it| {
            let series = it.stuck.iter().map(|it| {
                labels([("reason", it.reason.as_str()), ("group", &it.group), ("resource", &it.resource)])
            });
            BTreeSet::from_iter(series).into_iter().map(|labels| (labels, 1.0)).collect()
        },
    },
    MetricFamily {
        name: "rule_tokens",
        kind: Gauge,
        help: "Whole tokens in a rule's bucket. Forced and per-object rules have none.",
        read: |it| by_rule(it, |rule| rule.tokens.map(Into::into)),
    },
    MetricFamily {
        name: "rule_burst",
        kind: Gauge,
        help: "The size of a rule's bucket.",
        read: |it| by_rule(it, |rule| Some(rule.burst.into())),
    },
    MetricFamily {
        name: "rule_open",
        kind: Gauge,
        help: "1 while a rule's breaker is open, or under Audit would be.",
        read: |it| by_rule(it, |rule| Some((rule.state == BreakerState::Opened).into())),
    },
    MetricFamily {
        name: "rule_open_objects",
        kind: Gauge,
        help: "Objects whose own breaker is open under a per-object rule, or under Audit would be.",
        read: |it| by_rule(it, |rule| Some(rule.open_objects as u64)),
    },
    MetricFamily {
        name: "rule_allowed",
        kind: Counter,
        help: "Requests that a rule let pass.",
        read: |it| by_rule(it, |rule| Some(rule.allowed)),
    },
    MetricFamily {
        name: "rule_refused",
        kind: Counter,
        help: "Requests that a rule refused, or under Audit would have.",
        read: |it| by_rule(it, |rule| Some(rule.refused)),
    },
    MetricFamily {
        name: "webhook_calls",
        kind: Counter,
        help: "Calls to the operator's webhook, by where they were answered.",
        read: |it| {
            it.counts
                .webhook_calls
                .iter()
                .map(|(outcome, count)| (labels([("outcome", outcome)]), *count as f64))
                .collect()
        },
    },
    MetricFamily {
        name: "cluster_reachable",
        kind: Gauge,
        help: "1 if the last try to reach a cluster did.",
        read: |it| {
            it.clusters
                .iter()
                .map(|it| (labels([("cluster", &it.name)]), u8::from(it.unreachable.is_none()).into()))
                .collect()
        },
    },
    MetricFamily {
        name: "cluster_info",
        kind: Gauge,
        help: "Always 1. The labels give a cluster's version and distribution.",
        read: |it| {
            let samples = it.clusters.iter().filter_map(|it| {
                let (version, distribution) =
                    (("version", it.version.as_deref()?), ("distribution", it.distribution()?));
                Some((labels([("cluster", &it.name), version, distribution]), 1.0))
            });
            samples.collect()
        },
    },
    MetricFamily {
        name: "egress_calls",
        kind: Counter,
        help: "Requests to outside hosts or, where those cannot be seen, connections.",
        read: |it| {
            let samples = it.counts.egress.iter().flat_map(|(host, counts)| {
                counts.iter().map(move |((protocol, outcome), count)| {
                    (labels([("host", host), ("protocol", protocol), ("outcome", outcome)]), *count as f64)
                })
            });
            samples.collect()
        },
    },
    MetricFamily {
        name: "policy_age_seconds",
        kind: Gauge,
        help: "Time since the policy in force was applied.",
        read: |it| it.health.applied.iter().map(|at| (Vec::new(), at.elapsed().as_secs_f64())).collect(),
    },
    MetricFamily {
        name: "policy_rejected",
        kind: Gauge,
        help: "1 while the latest policy has an error, so that an older one is in force.",
        read: |it| vec![(Vec::new(), u8::from(it.health.is_rejected).into())],
    },
    MetricFamily {
        name: "policy_errors",
        kind: Counter,
        help: "Policy edits that were rejected.",
        read: |it| vec![(Vec::new(), it.health.rejections as f64)],
    },
];

/// The text of `/metrics`.
pub fn render(readings: Vec<MetricsSnapshot>) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("ctrlmesh");
    registry.register_collector(Box::new(MetricsScrape(readings)));
    let mut out = String::new();
    text::encode(&mut out, &registry).map(|()| out)
}

#[derive(Debug)]
struct MetricsScrape(Vec<MetricsSnapshot>);

impl Collector for MetricsScrape {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        for MetricFamily { name, kind, help, read } in FAMILIES {
            let mut family = out.encode_descriptor(name, help, None, *kind)?;
            for pod in &self.0 {
                for (own, value) in read(pod) {
                    let labels = [pod.labels.clone(), own].concat();
                    let mut sample = family.encode_family(&labels)?;
                    match kind {
                        Counter => sample.encode_counter::<NoLabelSet, _, u64>(&(value as u64), None)?,
                        _ if value.fract() == 0.0 => sample.encode_gauge(&(value as i64))?,
                        _ => sample.encode_gauge(&value)?,
                    }
                }
            }
        }
        let help = "Time from a request's arrival to its reply's headers, injected delays included.";
        let mut family =
            out.encode_descriptor("request_duration_seconds", help, None, MetricType::Histogram)?;
        for pod in &self.0 {
            for (verb, Histogram { counts, seconds }) in &pod.counts.latency {
                let buckets: Vec<_> = BUCKETS.into_iter().chain([f64::MAX]).zip(*counts).collect();
                let labels = [pod.labels.clone(), labels([("verb", verb.as_str())])].concat();
                family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
                    *seconds,
                    counts.iter().sum(),
                    &buckets,
                    None,
                )?;
            }
        }
        Ok(())
    }
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> MetricLabels {
    pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

/// The series of the pod's own cluster have no such label, so they are the same whether or not it has others.
fn in_cluster(mut labels: MetricLabels, cluster: &ClusterId) -> MetricLabels {
    labels.extend(cluster.other().map(|name| ("cluster", name.to_owned())));
    labels
}

fn by_resource(
    reading: &MetricsSnapshot,
    verdict: Option<&str>,
    value: fn(&ResourceCounters) -> u64,
) -> MetricSamples {
    let samples = reading.activity.resources.iter().map(|it| {
        let mut labels = labels([("group", &it.group), ("resource", &it.resource)]);
        labels.extend(verdict.map(|verdict| ("verdict", verdict.to_owned())));
        (in_cluster(labels, &it.cluster), value(it) as f64)
    });
    samples.collect()
}

fn by_rule(reading: &MetricsSnapshot, value: fn(&RuleSnapshot) -> Option<u64>) -> MetricSamples {
    let samples = reading.activity.rules.iter().filter_map(|it| {
        let enforcement = format!("{:?}", it.enforcement);
        Some((
            in_cluster(
                labels([("breaker", &it.breaker), ("rule", &it.rule), ("enforcement", &enforcement)]),
                &it.cluster,
            ),
            value(it)? as f64,
        ))
    });
    samples.collect()
}
