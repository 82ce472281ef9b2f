//! The metrics that a rollout can check without Prometheus.

use crate::resource::Metric;

/// What the agents' reports and the pods' status give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    ErrorRate,
    WriteRate,
    DeleteRate,
    OpenBreakers,
    Restarts,
}

impl Builtin {
    pub const ALL: [Self; 5] =
        [Self::ErrorRate, Self::WriteRate, Self::DeleteRate, Self::OpenBreakers, Self::Restarts];

    pub fn name(self) -> &'static str {
        match self {
            Self::ErrorRate => "errorRate",
            Self::WriteRate => "writeRate",
            Self::DeleteRate => "deleteRate",
            Self::OpenBreakers => "openBreakers",
            Self::Restarts => "restarts",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }

    /// What is checked if nothing is named. Not `writeRate`: a good revision may well rewrite every object once.
    pub fn defaults() -> Vec<Metric> {
        let limits = [
            (Self::ErrorRate, 0.05),
            (Self::DeleteRate, 3.0),
            (Self::OpenBreakers, 0.0),
            (Self::Restarts, 0.0),
        ];
        let metric = |(it, max): (Self, f64)| Metric {
            name: it.name().to_owned(),
            max: serde_json::Number::from_f64(max),
            ..Metric::default()
        };
        limits.map(metric).into()
    }
}
