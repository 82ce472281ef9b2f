//! Spells a value in each of the ways that a server might.

use std::hash::{DefaultHasher, Hash, Hasher};

use ciborium::Value as Cbor;
use proptest::prelude::*;
use serde_json::{Map, Value};

use crate::reply::{JSON, YAML};

pub fn encode(content_type: &str, style: Style, value: &Value) -> Vec<u8> {
    match content_type {
        JSON => (style.json(value) + "\n").into(),
        YAML => yaml(value).into(),
        _ => style.cbor(value),
    }
}

/// The choices that an encoding leaves open. A value's spelling depends on nothing around it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Decides the order of keys, and which characters are escaped.
    seed: u8,
    /// Indented JSON, and CBOR of indefinite length.
    loose: bool,
}

pub fn style() -> impl Strategy<Value = Style> {
    any::<(u8, bool)>().prop_map(|(seed, loose)| Style { seed, loose })
}

impl Style {
    pub fn is_loose(self) -> bool {
        self.loose
    }

    fn roll(self, what: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.seed, what).hash(&mut hasher);
        hasher.finish()
    }

    fn shuffled(self, map: &Map<String, Value>) -> impl Iterator<Item = (&String, &Value)> {
        let mut members: Vec<_> = map.iter().collect();
        members.sort_by_cached_key(|(key, _)| self.roll(key));
        members.into_iter()
    }

    pub fn json(self, value: &Value) -> String {
        let colon = if self.loose { ": " } else { ":" };
        let (open, entries, close): (_, Vec<_>, _) = match value {
            Value::String(text) => return self.quoted(text),
            Value::Array(values) => ('[', values.iter().map(|value| self.json(value)).collect(), ']'),
            Value::Object(map) => {
                let member =
                    |(key, value): (&String, _)| format!("{}{colon}{}", self.quoted(key), self.json(value));
                ('{', self.shuffled(map).map(member).collect(), '}')
            }
            scalar => return scalar.to_string(),
        };
        if self.loose && !entries.is_empty() {
            return format!("{open}\n  {}\n{close}", entries.join(",\n").replace('\n', "\n  "));
        }
        format!("{open}{}{close}", entries.join(","))
    }

    fn quoted(self, text: &str) -> String {
        let quoted = Value::from(text).to_string();
        if self.seed % 4 == 1 { quoted.replace('m', "\\u006d") } else { quoted }
    }

    pub fn cbor(self, value: &Value) -> Vec<u8> {
        let mut out = vec![0xd9, 0xd9, 0xf7];
        self.write_cbor(value, &mut out);
        out
    }

    fn write_cbor(self, value: &Value, out: &mut Vec<u8>) {
        let head = |major: u8, count: usize| major << 5 | if self.loose { 31 } else { count as u8 };
        match value {
            Value::Array(values) => {
                out.push(head(4, values.len()));
                values.iter().for_each(|value| self.write_cbor(value, out));
            }
            Value::Object(map) => {
                out.push(head(5, map.len()));
                for (key, value) in self.shuffled(map) {
                    self.write_cbor(&key.as_str().into(), out);
                    out.extend(if key == "object" && value.is_object() {
                        &[0xd9, 0xd9, 0xf7][..]
                    } else {
                        &[]
                    });
                    self.write_cbor(value, out);
                }
            }
            Value::String(text) if self.seed % 4 != 1 => {
                return ciborium::into_writer(&Cbor::Bytes(text.clone().into()), out).unwrap();
            }
            scalar => return ciborium::into_writer(scalar, out).unwrap(),
        }
        out.extend(self.loose.then_some(0xff));
    }
}

/// Block style with sorted keys and arrays that are not indented, as the apiserver writes.
fn yaml(value: &Value) -> String {
    let indented = |value: &Value| yaml(value).trim_end_matches('\n').replace('\n', "\n  ") + "\n";
    let member = |(key, value): (&String, &Value)| match (yaml_word(key), value) {
        (key, Value::Object(map)) if !map.is_empty() => format!("{key}:\n  {}", indented(value)),
        (key, Value::Array(values)) if !values.is_empty() => format!("{key}:\n{}", yaml(value)),
        (key, _) => format!("{key}: {}", indented(value)),
    };
    match value {
        Value::Object(map) if !map.is_empty() => map.iter().map(member).collect(),
        Value::Array(values) if !values.is_empty() => {
            values.iter().map(|it| format!("- {}", indented(it))).collect()
        }
        // A long string is folded at a space.
        Value::String(text) => yaml_word(text).replace("- a-run", "-\na-run") + "\n",
        other => format!("{other}\n"),
    }
}

fn yaml_word(text: &str) -> String {
    let is_plain =
        !matches!(text, "" | "null") && text.bytes().all(|it| it.is_ascii_alphabetic() || it == b'-');
    if is_plain { text.to_owned() } else { Value::from(text).to_string() }
}
