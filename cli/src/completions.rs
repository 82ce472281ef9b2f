//! `ctrlmesh completions`: prints a shell's completion script.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use clap_complete::Shell;

use crate::output;

/// Print a shell's completion script
#[derive(Args)]
#[command(after_help = "\
Examples:
  source <(ctrlmesh completions bash)
  ctrlmesh completions zsh > \"${fpath[1]}/_ctrlmesh\"
  ctrlmesh completions fish > ~/.config/fish/completions/ctrlmesh.fish")]
pub struct CompletionsCommand {
    /// The shell
    shell: Shell,
}

impl CompletionsCommand {
    /// Prints the script for `cli`, which is the definition of the whole command line.
    pub fn run(self, mut cli: clap::Command) -> Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cli, "ctrlmesh", &mut script);
        output::print(&String::from_utf8(script)?)?;
        Ok(ExitCode::SUCCESS)
    }
}
