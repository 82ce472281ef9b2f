//! Everything that is printed goes through here. Styles are dropped unless the stream is a terminal.

use std::io::{ErrorKind, Write};

use anstyle::Style;
use anyhow::{Context, Result};
use clap::ValueEnum;
use ctrlmesh_wire::problem::ProblemSeverity;
use serde::Serialize;
use serde_json::json;

pub use ctrlmesh_inspect::terminal::{BAD, GOOD, STRONG, WARNING, count, sanitize};

/// How a command prints its answer.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
}

/// How a command prints Kubernetes objects.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ManifestFormat {
    Yaml,
    Json,
}

/// Writes to standard output. A reader that has gone, as `head` does, is no failure.
pub fn print(text: &str) -> Result<()> {
    let mut out = anstream::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

/// Writes `value` to standard output as indented JSON.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Prints objects in a form that `kubectl apply -f -` takes.
pub fn print_manifests(objects: &[impl Serialize], format: ManifestFormat) -> Result<()> {
    match format {
        ManifestFormat::Json => print_json(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        ManifestFormat::Yaml => {
            let documents: Result<Vec<_>, _> = objects.iter().map(serde_saphyr::to_string).collect();
            print(&documents?.join("---\n"))
        }
    }
}

/// Says on standard error why a command failed.
pub fn print_error(error: &anyhow::Error) {
    // If standard error is closed, there is nowhere left to report the failure.
    let _ = writeln!(anstream::stderr(), "{BAD}error:{BAD:#} {error:#}");
}

/// Writes a line to standard error.
pub fn inform(text: &str) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

/// Writes a warning to standard error.
pub fn warn(text: &str) {
    let _ = writeln!(anstream::stderr(), "{WARNING}warning:{WARNING:#} {text}");
}

/// The style and the word that introduce a problem of this severity.
pub fn severity_label(severity: ProblemSeverity) -> (Style, &'static str) {
    match severity {
        ProblemSeverity::Error => (BAD, "error"),
        ProblemSeverity::Warning => (WARNING, "warning"),
    }
}

/// Names the namespace in which a command looked, or says that it looked in all.
pub fn place(namespace: Option<&str>) -> String {
    namespace.map_or("all namespaces".to_owned(), |name| format!("namespace {name}"))
}
