//! `ctrlmesh doctor`: reads a cluster and prints what is wrong in it.

mod installation;
mod survey;

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use ctrlmesh_inspect::doctor::Finding;
use ctrlmesh_wire::problem::Severity;
use serde_json::json;

use crate::cluster::Reach;
use crate::output::{self, BAD, DOUBTFUL, Format, GOOD, STRONG, count, tame};

/// Find out why an operator is not sharded or guarded as you meant
///
/// It looks at the installation, the workloads, the pods, the resources and the agents' reports, changes
/// nothing, and gives a fix for each finding. Only errors make the exit status 1.
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh doctor -n operators
  ctrlmesh doctor -A -o json")]
pub struct Doctor {
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    reach: Reach,
}

impl Doctor {
    pub async fn run(self) -> Result<ExitCode> {
        let (client, namespace) = self.reach.connect().await?;
        let survey = survey::take(&client, namespace.as_deref()).await?;
        let (findings, pods) = (survey.findings(), survey.meshed_pods());
        let errors = findings.iter().filter(|it| it.severity == Severity::Error).count();
        let warnings = findings.len() - errors;
        match self.output {
            Format::Json => output::print_json(
                &json!({"errors": errors, "warnings": warnings, "meshedPods": pods, "findings": findings}),
            )?,
            Format::Text => {
                let entries: String = findings.iter().map(|it| entry(it, namespace.is_none())).collect();
                let (style, verdict) = if errors == 0 { (GOOD, "ok") } else { (BAD, "faulty") };
                let counts = [count(pods, "meshed pod"), count(errors, "error"), count(warnings, "warning")];
                let place = output::place(namespace.as_deref());
                output::print(&format!(
                    "{entries}{style}{verdict}:{style:#} {place}: {}\n",
                    counts.join(", ")
                ))?;
            }
        }
        Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn entry(finding: &Finding, with_namespace: bool) -> String {
    let Finding { severity, cause, namespace, object, message, fix } = finding;
    let (style, word) = if *severity == Severity::Error { (BAD, "error") } else { (DOUBTFUL, "warning") };
    let places = [if with_namespace { namespace.as_str() } else { "" }, object];
    let places: String = places.iter().filter(|it| !it.is_empty()).map(|it| format!("{it}: ")).collect();
    format!(
        "{style}{word}[{cause:?}]{style:#} {STRONG}{places}{STRONG:#}{}\n  fix: {}\n",
        tame(message),
        tame(fix)
    )
}
