//! The built-in metrics.

use crate::resource::{Metric, Tally};

/// An error rate is taken over at least this many requests, so that one error at start-up is no failure.
const FEWEST_REQUESTS: u64 = 20;

/// What the agents' reports and the pods' status give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    ErrorRate,
    WriteRate,
    DeleteRate,
    OpenBreakers,
    Restarts,
}

/// What is known of the new revision in one shard.
pub struct Evidence {
    pub own: Tally,
    /// The stable revision's, with its time added up over its shards.
    pub stable: Tally,
    pub pods: usize,
    pub open_breakers: usize,
    pub restarts: u32,
}

/// A metric's value.
#[derive(Clone, Copy)]
pub struct Value {
    pub number: f64,
    /// Whether a low number means anything. It does not if the stable shards have been as idle.
    pub can_be_too_low: bool,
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

    /// Its value, or why it has none.
    pub fn measure(self, evidence: &Evidence) -> Result<Value, &'static str> {
        let Evidence { own, stable, .. } = evidence;
        let plain = |number| Ok(Value { number, can_be_too_low: true });
        match self {
            Self::OpenBreakers | Self::Restarts if evidence.pods == 0 => {
                Err("no pod has the new revision yet")
            }
            Self::OpenBreakers => plain(evidence.open_breakers as f64),
            Self::Restarts => plain(evidence.restarts.into()),
            _ if own.requests == 0 => Err("no request has been reported"),
            Self::ErrorRate => plain(own.errors as f64 / own.requests.max(FEWEST_REQUESTS) as f64),
            Self::WriteRate => against((own.writes, own.millis), (stable.writes, stable.millis)),
            Self::DeleteRate => against((own.deletes, own.millis), (stable.deletes, stable.millis)),
        }
    }
}

/// A count, over what a stable shard would have made in the same time, or over 1 if that is more.
fn against((count, millis): (u64, u64), (stable, stable_millis): (u64, u64)) -> Result<Value, &'static str> {
    if stable_millis == 0 && count > 0 {
        return Err("no pod of the stable revision has reported");
    }
    let expected = stable as f64 * millis as f64 / stable_millis.max(1) as f64;
    Ok(Value { number: count as f64 / expected.max(1.0), can_be_too_low: expected >= 1.0 })
}
