//! Checks a document against its CRD's schema, so that a file and a cluster take the same documents.
//!
//! serde would stop at the first mistake and not say where it is. This reports them all, each with its fix.

use std::collections::BTreeMap;

use ctrlmesh_api::resource::{GoDuration, Percent};
use ctrlmesh_api::spelling::closest;
use ctrlmesh_wire::manifest::{ODD_SPACE_ADVICE, is_odd_space};
use ctrlmesh_wire::problem::FieldReporter;
use kube::CustomResourceExt;
use kube::core::ObjectMeta;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

/// Mistakes that are too far from the right name to be guessed.
const SYNONYMS: [(&str, &str); 8] = [
    ("objectSelector", "selector"),
    ("labelSelector", "selector"),
    ("podSelector", "selector"),
    ("resourceSelector", "limits"),
    ("resources", "relateResources"),
    ("rateLimits", "rateLimitings"),
    ("httpFaultInjections", "httpFault"),
    ("statusCode", "httpStatus"),
];

/// The schema of each kind, which is generated when it is first needed.
#[derive(Default)]
pub(super) struct CrdSchemas(BTreeMap<&'static str, Value>);

impl CrdSchemas {
    pub fn of<R: CustomResourceExt>(&mut self) -> &Value {
        self.0.entry(R::crd_name()).or_insert_with(|| {
            let generator =
                SchemaSettings::openapi3().with(|it| it.inline_subschemas = true).into_generator();
            let crd = json!(R::crd());
            json!({"type": "object", "required": ["metadata", "spec"], "properties": {
                "apiVersion": {"type": "string"},
                "kind": {"type": "string"},
                "metadata": generator.into_root_schema_for::<ObjectMeta>(),
                "spec": crd.pointer("/spec/versions/0/schema/openAPIV3Schema/properties/spec"),
            }})
        })
    }
}

/// Whether `value` fits `schema`. As on the way into a cluster, empty fields are dropped and 5.0 becomes 5.
pub(super) fn conform(value: &mut Value, schema: &Value, at: &mut FieldReporter<'_>) -> bool {
    let wanted = schema["type"].as_str();
    match value {
        Value::Object(fields) if wanted == Some("object") || schema.get("properties").is_some() => {
            object(fields, schema, at)
        }
        Value::Array(items) if schema.get("items").is_some() => {
            let fits = |(index, item)| conform(item, &schema["items"], &mut at.index(index));
            all(items.iter_mut().enumerate().map(fits))
        }
        _ => scalar(value, schema).map_err(|message| at.error(message)).is_ok(),
    }
}

/// Unlike `Iterator::all`, this goes on past the first failure.
fn all(results: impl Iterator<Item = bool>) -> bool {
    results.filter(|fits| !fits).count() == 0
}

fn object(fields: &mut Map<String, Value>, schema: &Value, at: &mut FieldReporter<'_>) -> bool {
    let Some(known) = schema["properties"].as_object() else {
        let Some(each) = schema.get("additionalProperties") else { return true };
        return all(fields.iter_mut().map(|(key, value)| conform(value, each, &mut at.child(key))));
    };
    // A limit has this synonym in its schema only for the apiserver to reject, by an enum that nothing matches.
    let is_field =
        |name: &str| known.get(name).is_some_and(|it| name != "objectSelector" || it.get("enum").is_none());
    let names: Vec<&str> = known.keys().map(String::as_str).filter(|name| is_field(name)).collect();
    fields.retain(|name, value| !(value.is_null() && is_field(name)));

    let mut fits = true;
    let mut misspelt = Vec::new();
    for (name, value) in fields.iter_mut() {
        let at = &mut at.child(name);
        if let Some(schema) = known.get(name).filter(|_| is_field(name)) {
            fits &= conform(value, schema, at);
            continue;
        }
        let synonym = SYNONYMS.iter().find(|(wrong, right)| wrong == name && is_field(right));
        let meant = synonym.map(|(_, right)| *right).or_else(|| closest(name, names.iter().copied()));
        at.error(format!(
            "unknown field; {}",
            meant.map_or_else(|| advice(name, known, &names), did_you_mean)
        ));
        misspelt.extend(meant);
        fits = false;
    }
    for name in strings(&schema["required"]) {
        if !fields.contains_key(name) && !misspelt.contains(&name) {
            at.child(name).error("is required");
            fits = false;
        }
    }
    fits
}

/// What to do about an unknown field that is no misspelling.
fn advice(name: &str, known: &Map<String, Value>, names: &[&str]) -> String {
    if name.contains(is_odd_space) {
        return ODD_SPACE_ADVICE.to_owned();
    }
    if name.split_once(':').is_some_and(|(field, _)| names.contains(&field)) {
        return "put a space after the colon".to_owned();
    }
    let holds =
        |schema: &Value| [schema, &schema["items"]].iter().any(|it| it["properties"].get(name).is_some());
    match known.iter().find(|(_, schema)| holds(schema)) {
        Some((parent, _)) => format!("did you mean to indent it under {parent:?}?"),
        None => format!("the fields here are {}", names.join(", ")),
    }
}

fn did_you_mean(name: &str) -> String {
    format!("did you mean {name:?}?")
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn scalar(value: &mut Value, schema: &Value) -> Result<(), String> {
    match schema["pattern"].as_str() {
        Some(Percent::PATTERN) => return Percent::try_from(value.clone()).map(drop),
        Some(GoDuration::PATTERN) if value.is_number() => {
            return Err(format!("{value} has no unit; write {value}s"));
        }
        Some(GoDuration::PATTERN) if let Some(text) = value.as_str() => {
            return text.parse::<GoDuration>().map(drop);
        }
        _ => {}
    }
    let allowed: Vec<_> = strings(&schema["enum"]).collect();
    match (schema["type"].as_str(), &*value) {
        (_, value) if !allowed.is_empty() && !allowed.iter().any(|it| value == it) => {
            let meant = closest(value.as_str().unwrap_or_default(), allowed.iter().copied());
            let fix = meant.map_or_else(|| format!("use one of {}", allowed.join(", ")), did_you_mean);
            Err(format!("unknown value {}; {fix}", describe(value)))
        }
        (Some("integer"), Value::Number(_)) => integer(value, schema),
        (Some("number"), Value::Number(_))
        | (Some("string"), Value::String(_))
        | (Some("boolean"), Value::Bool(_)) => Ok(()),
        (wanted, value) => Err(mismatch(wanted, value)),
    }
}

fn integer(value: &mut Value, schema: &Value) -> Result<(), String> {
    let number =
        value.as_f64().filter(|it| it.fract() == 0.0).ok_or(format!("{value} is not a whole number"))?;
    if let (Some(min), Some(max)) = (schema["minimum"].as_f64(), schema["maximum"].as_f64())
        && !(min..=max).contains(&number)
    {
        return Err(format!("{value} is out of range; use {min} to {max}"));
    }
    if value.is_f64() {
        *value = json!(number as i64);
    }
    Ok(())
}

fn mismatch(wanted: Option<&str>, value: &Value) -> String {
    let (wanted, fix) = match (wanted, value) {
        (Some("string"), Value::Null) => ("a string", "; write \"\" for an empty one"),
        (Some("string"), Value::Bool(_) | Value::Number(_)) => ("a string", "; put it in quotes"),
        (Some("string"), _) => ("a string", ""),
        (Some("integer"), _) => ("a whole number", "; write only digits, with no quotes or leading zero"),
        (Some("number"), _) => ("a number", "; write it with no quotes or unit"),
        (Some("boolean"), _) => ("true or false", "; write it without quotes"),
        (Some("array"), _) => ("a list", "; put it in [ ], or start each entry with \"- \""),
        (_, Value::Array(_)) => ("a set of fields", "; remove the \"- \" or [ ]"),
        _ => ("a set of fields", "; check the indentation"),
    };
    format!("must be {wanted}, not {}{fix}", describe(value))
}

fn describe(value: &Value) -> String {
    match value {
        Value::Null => "empty".to_owned(),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "a set of fields".to_owned(),
        scalar => scalar.to_string(),
    }
}
