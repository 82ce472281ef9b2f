//! Repeated measurements, and the bounds that they are held to.

use std::fmt;

use anyhow::{Result, ensure};

pub const MIB: f64 = (1 << 20) as f64;

/// One figure, measured several times.
#[derive(Clone, Default)]
pub struct Measurements(Vec<f64>);

impl Measurements {
    pub fn add(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|it| *it < value), value);
    }

    /// The value that this `share` of the others is below.
    pub fn quantile(&self, share: f64) -> f64 {
        let rank = (self.0.len().saturating_sub(1) as f64 * share).round();
        self.0.get(rank as usize).copied().unwrap_or(f64::NAN)
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl FromIterator<f64> for Measurements {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut all = Self::default();
        values.into_iter().for_each(|value| all.add(value));
        all
    }
}

impl fmt::Display for Measurements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&rounded(self.median()))?;
        if self.0.len() > 1 {
            write!(f, " ({} to {})", rounded(self.quantile(0.0)), rounded(self.quantile(1.0)))?;
        }
        Ok(())
    }
}

/// Formats `value` to no more digits than a benchmark can support.
pub fn rounded(value: f64) -> String {
    let decimals = [20.0, 2.0].into_iter().filter(|bound| value.abs() < *bound).count();
    format!("{value:.decimals$}")
}

/// Notes each figure that is past its bound, so that one miss does not hide the other figures.
#[derive(Default)]
pub struct MissedTargets(Vec<String>);

impl MissedTargets {
    pub fn at_most(&mut self, what: &str, value: f64, bound: f64) {
        if value.is_nan() || bound.is_nan() || value > bound {
            self.0.push(format!("{what}: {} is over {}", rounded(value), rounded(bound)));
        }
    }

    pub fn at_least(&mut self, what: &str, value: f64, bound: f64) {
        if value.is_nan() || value < bound {
            self.0.push(format!("{what}: {} is under {}", rounded(value), rounded(bound)));
        }
    }

    pub fn verdict(self) -> Result<()> {
        ensure!(self.0.is_empty(), "some figures are past their bounds:\n  {}", self.0.join("\n  "));
        Ok(())
    }
}
