//! `ctrlmesh reference`: docs/reference.md, from the same schemas that the apiserver is given.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use ctrlmesh_api::resource::{self, API_VERSION};
use serde_json::{Value, json};

use crate::output;

/// Print every field of the three resources, as Markdown
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh reference | grep sleepingWindow
  ctrlmesh reference > docs/reference.md")]
pub struct ReferenceCommand;

impl ReferenceCommand {
    pub fn run(self) -> Result<ExitCode> {
        let mut page = format!(
            "# Resource reference\n\n\
             Generated from the resource types by `cargo run --bin ctrlmesh -- reference > docs/reference.md`; do not edit it.\n\n\
             All three resources are namespaced, with `apiVersion: {API_VERSION}`. `[]` stands for each entry of a \
             list. A field is required only where its parent is given.\n"
        );
        for definition in resource::definitions() {
            page += &kind(&json!(definition.spec));
        }
        output::print(&page)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn kind(definition: &Value) -> String {
    let (names, schema) = (&definition["names"], &definition["versions"][0]["schema"]["openAPIV3Schema"]);
    let (kind, short) = (text(&names["kind"]), text(&names["shortNames"][0]));
    let mut section = format!("\n## {kind}\n\n{} Its short name is `{short}`.\n", describe(schema));
    for part in ["spec", "status"] {
        section += &format!("\n### {kind} {part}\n\n| Field | Type | Description |\n|---|---|---|\n");
        section += &rows(part, &schema["properties"][part]);
    }
    section
}

/// A table row for each field below `path`, however deep. A schema may describe both an object and a list.
fn rows(path: &str, schema: &Value) -> String {
    let required = |name: &str| schema["required"].as_array().is_some_and(|it| it.contains(&json!(name)));
    let mut table = String::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        let need = if required(name) { ", required" } else { "" };
        table +=
            &format!("| `{path}` | {}{need} | {} |\n{}", type_of(field), describe(field), rows(&path, field));
    }
    table + &schema.get("items").map(|items| rows(&format!("{path}[]"), items)).unwrap_or_default()
}

fn type_of(schema: &Value) -> String {
    if let Some(values) = schema["enum"].as_array() {
        let values = values.iter().filter(|it| !it.is_null()).map(|it| format!("`{}`", text(it)));
        return values.collect::<Vec<_>>().join(" or ");
    }
    let bound = |name: &str| schema[name].as_f64();
    match (schema["type"].as_str(), bound("minimum").zip(bound("maximum"))) {
        (Some("array"), _) => format!("list of {}", type_of(&schema["items"])),
        (Some("object"), _) if let Some(values) = schema.get("additionalProperties") => {
            format!("map of {}", type_of(values))
        }
        (Some("string"), _) if schema["format"] == "date-time" => "time".to_owned(),
        (Some(name), Some((least, most))) => format!("{name}, {least} to {most}"),
        (Some(name), None) => name.to_owned(),
        (None, _) if schema.get("items").is_some() => "object or list".to_owned(),
        (None, _) => "number or string".to_owned(),
    }
}

/// The schema's description on one line, with Markdown's special characters escaped.
fn describe(schema: &Value) -> String {
    let words: Vec<_> = schema["description"].as_str().unwrap_or_default().split_whitespace().collect();
    words.join(" ").replace('|', "\\|").replace('*', "\\*").replace('<', "\\<")
}
