//! `ctrlmesh crds`: prints the CustomResourceDefinitions.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use ctrlmesh_api::resource;

use crate::output::{self, ManifestFormat};

/// Print the CustomResourceDefinitions
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh crds | kubectl apply -f -
  kubectl explain circuitbreaker.spec.rateLimitings")]
pub struct CrdsCommand {
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: ManifestFormat,
}

impl CrdsCommand {
    pub fn run(self) -> Result<ExitCode> {
        output::print_manifests(&resource::definitions(), self.output)?;
        Ok(ExitCode::SUCCESS)
    }
}
