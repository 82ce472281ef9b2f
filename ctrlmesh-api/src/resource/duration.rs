//! Durations as Go writes them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A duration such as `500ms`, `1.5h` or `1h30m`; never negative. It serializes as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GoDuration {
    written: String,
    value: Duration,
}

impl GoDuration {
    /// The pattern in the schema, by which the apiserver validates the text.
    pub const PATTERN: &str = r"^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$";

    /// The duration, which is at most 292 years, as in Go.
    pub fn get(&self) -> Duration {
        self.value
    }
}

fn nanoseconds(text: &str) -> Option<u64> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_u128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        total = total.checked_add(term(number, unit)?)?;
        rest = tail;
        if rest.is_empty() {
            return i64::try_from(total).ok()?.try_into().ok();
        }
    }
}

/// The nanoseconds in one number with its unit, such as `1.5` and `h`.
fn term(number: &str, unit: &str) -> Option<u128> {
    let unit: u128 = match unit {
        "ns" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    // Later digits are worth less than a nanosecond.
    let fraction = fraction.get(..15).filter(|_| !fraction.contains('.')).unwrap_or(fraction);
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(unit)? / 10_u128.pow(fraction.len().try_into().ok()?))
}

impl FromStr for GoDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let nanoseconds = nanoseconds(text).ok_or_else(|| {
            format!(
                "{text:?} is not a duration; use the units ms, s, m and h, as in 500ms, 30s, 1h30m or 24h"
            )
        })?;
        Ok(Self { written: text.to_owned(), value: Duration::from_nanos(nanoseconds) })
    }
}

impl TryFrom<String> for GoDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<GoDuration> for String {
    fn from(duration: GoDuration) -> Self {
        duration.written
    }
}

impl Default for GoDuration {
    fn default() -> Self {
        Self { written: "0s".to_owned(), value: Duration::ZERO }
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "GoDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": Self::PATTERN})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        for (text, expected) in [
            ("0", 0),
            ("+5s", 5_000_000_000),
            ("1h30m", 5_400_000_000_000),
            ("1.5h", 5_400_000_000_000),
            (".5ms", 500_000),
            ("1.s1µs1ns", 1_000_001_001),
            ("0.3333333333333333333333333333333333333333333333s", 333_333_333),
            ("2562047h47m16.854775807s", i64::MAX as u64),
        ] {
            assert_eq!(nanoseconds(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn rejects_the_rest() {
        for text in ["", "5", "s", ".s", "1d", "-1s", "1 s", "1S", "1s5", "1.2.3s", "1,5s", "2562048h"] {
            assert_eq!(nanoseconds(text), None, "{text}");
        }
    }
}
