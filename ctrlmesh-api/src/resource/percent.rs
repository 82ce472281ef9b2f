//! A percentage, which manifests write as a string or as a number.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A number from 0 to 100. It serializes as it was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Percent {
    written: Value,
    value: f64,
}

impl Percent {
    /// The pattern in the schema, by which the apiserver validates the string form.
    pub const PATTERN: &str = r"^0*(100(\.0*)?|[0-9]{1,2}(\.[0-9]*)?|\.[0-9]+)$";

    /// The number, from 0 to 100.
    pub fn get(&self) -> f64 {
        self.value
    }
}

impl TryFrom<Value> for Percent {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        let value = match &written {
            Value::String(text) if text.chars().all(|c| c.is_ascii_digit() || c == '.') => text.parse().ok(),
            other => other.as_f64(),
        };
        match value.filter(|value| (0.0..=100.0).contains(value)) {
            Some(value) => Ok(Self { written, value }),
            None => Err(format!("{written} is not a percentage; use a number from 0 to 100, such as 12.5")),
        }
    }
}

impl From<Percent> for Value {
    fn from(percent: Percent) -> Self {
        percent.written
    }
}

/// The type is left open because `x-kubernetes-int-or-string` would reject 12.5.
impl JsonSchema for Percent {
    fn schema_name() -> Cow<'static, str> {
        "Percent".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-preserve-unknown-fields": true,
            "minimum": 0,
            "maximum": 100,
            "pattern": Self::PATTERN,
            // A bound applies only to its own type, so these contradictory ones are met only by what is neither a
            // number nor a string.
            "not": {"minimum": 1, "maximum": 0, "minLength": 1, "maxLength": 0},
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_spellings_give_the_number_and_keep_their_form() {
        for (written, value) in
            [(json!("25"), 25.0), (json!(0), 0.0), (json!(0.5), 0.5), (json!("100.0"), 100.0)]
        {
            let percent = Percent::try_from(written.clone()).unwrap();
            assert_eq!((percent.get(), Value::from(percent)), (value, written));
        }
    }

    #[test]
    fn anything_else_is_rejected() {
        for written in
            [json!("25%"), json!("NaN"), json!(""), json!("1,5"), json!(101), json!(-1), json!(true)]
        {
            assert!(Percent::try_from(written.clone()).is_err(), "{written}");
        }
    }
}
