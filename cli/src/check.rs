//! `ctrlmesh check`: prints the errors and warnings in policy files.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use ctrlmesh_inspect::check::Finding;
use ctrlmesh_wire::problem::Severity;
use serde_json::json;

use crate::files::{self, Files};
use crate::output::{self, BAD, DOUBTFUL, Format, GOOD, STRONG, count};

/// Find mistakes in policy files
///
/// An error is something that an agent would reject. A warning is something that works, but probably not as
/// you meant. The files are judged together, and only errors make the exit status 1. Meshed workloads among them are
/// held to the policy: a rule about traffic that their pods do not intercept is a warning.
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh check shards.yaml breaker.yaml
  ctrlmesh check -o json policies/
  kubectl get ctrlmesh -A -o yaml | ctrlmesh check -")]
pub struct Check {
    #[command(flatten)]
    files: Files,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl Check {
    pub fn run(self) -> Result<ExitCode> {
        let review = files::review(&self.files.paths());
        let (errors, warnings) = (review.count(Severity::Error), review.count(Severity::Warning));
        let resources: Vec<_> = review.resources.titles().collect();
        match self.output {
            Format::Json => output::print_json(
                &json!({"errors": errors, "warnings": warnings, "resources": resources, "problems": review.findings, "notes": review.notes}),
            )?,
            Format::Text => {
                let notes = review.notes.iter().map(|note| format!("{note}\n"));
                let lines: String = review.findings.iter().map(line).chain(notes).collect();
                let verdict = match errors {
                    0 => format!("{GOOD}ok:{GOOD:#} {}", count(resources.len(), "resource")),
                    _ => format!("{BAD}rejected:{BAD:#} {}", count(errors, "error")),
                };
                output::print(&format!("{lines}{verdict}, {}\n", count(warnings, "warning")))?;
            }
        }
        Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn line(Finding { file, problem }: &Finding) -> String {
    let (style, word) = match problem.severity {
        Severity::Error => (BAD, "error"),
        Severity::Warning => (DOUBTFUL, "warning"),
    };
    format!("{STRONG}{file}:{STRONG:#} {style}{word}:{style:#} {problem}\n")
}
