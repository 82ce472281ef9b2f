//! `ctrlmesh doctor`: reads a cluster and prints what is wrong in it.

mod installation;
mod read;

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use ctrlmesh_inspect::doctor::{DoctorFinding, diagnose};
use ctrlmesh_wire::problem::ProblemSeverity;
use serde_json::json;

use crate::cluster::NamespaceScopeArgs;
use crate::output::{self, BAD, GOOD, OutputFormat, STRONG, count, sanitize};

/// Find out why an operator is not sharded or guarded as you meant
///
/// It looks at the installation, the workloads, the pods, the resources and the agents' reports, changes
/// nothing, and gives a fix for each finding. Only errors make the exit status 1.
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh doctor -n operators
  ctrlmesh doctor -A -o json")]
pub struct DoctorCommand {
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    #[command(flatten)]
    scope: NamespaceScopeArgs,
}

impl DoctorCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let (client, namespace) = self.scope.connect().await?;
        let cluster = read::snapshot(&client, namespace.as_deref()).await?;
        let (findings, pods) = (diagnose(&cluster), cluster.meshed_pods());
        let errors = findings.iter().filter(|it| it.severity == ProblemSeverity::Error).count();
        let warnings = findings.len() - errors;
        match self.output {
            OutputFormat::Json => output::print_json(
                &json!({"errors": errors, "warnings": warnings, "meshedPods": pods, "findings": findings}),
            )?,
            OutputFormat::Text => {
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

fn entry(finding: &DoctorFinding, with_namespace: bool) -> String {
    let DoctorFinding { severity, cause, namespace, object, message, fix } = finding;
    let (style, word) = output::severity_label(*severity);
    let places = [if with_namespace { namespace.as_str() } else { "" }, object];
    let places: String = places.iter().filter(|it| !it.is_empty()).map(|it| format!("{it}: ")).collect();
    format!(
        "{style}{word}[{cause:?}]{style:#} {STRONG}{places}{STRONG:#}{}\n  fix: {}\n",
        sanitize(message),
        sanitize(fix)
    )
}
