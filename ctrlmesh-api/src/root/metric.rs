//! The metrics that a rollout can check without Prometheus.

use crate::resource::RolloutMetricSpec;

/// A rollout metric that is computed from the agents' reports and the pods' status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltinMetric {
    /// The share of requests that fail, from 0 to 1.
    ErrorRate,
    /// How fast the new revision writes, compared with the stable one.
    WriteRate,
    /// How fast the new revision deletes objects, compared with the stable one.
    DeleteRate,
    /// How many enforced breakers have opened since the rollout began.
    OpenBreakers,
    /// How often the new revision's containers have restarted.
    Restarts,
}

impl BuiltinMetric {
    /// Every built-in metric.
    pub const ALL: [Self; 5] =
        [Self::ErrorRate, Self::WriteRate, Self::DeleteRate, Self::OpenBreakers, Self::Restarts];

    /// The metric's name in `analysis.metrics`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ErrorRate => "errorRate",
            Self::WriteRate => "writeRate",
            Self::DeleteRate => "deleteRate",
            Self::OpenBreakers => "openBreakers",
            Self::Restarts => "restarts",
        }
    }

    /// The built-in metric of this name, if there is one.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }

    /// What is checked if nothing is named. Not `writeRate`: a good revision may well rewrite every object once.
    pub fn defaults() -> Vec<RolloutMetricSpec> {
        let limits = [
            (Self::ErrorRate, 0.05),
            (Self::DeleteRate, 3.0),
            (Self::OpenBreakers, 0.0),
            (Self::Restarts, 0.0),
        ];
        let metric = |(it, max): (Self, f64)| RolloutMetricSpec {
            name: it.name().to_owned(),
            max: serde_json::Number::from_f64(max),
            ..RolloutMetricSpec::default()
        };
        limits.map(metric).into()
    }
}
