//! The command line that passes a sandbox's settings to its keeper and its init.

use std::ffi::OsString;
use std::path::PathBuf;

/// The arguments of the keeper and of init.
#[derive(clap::Args)]
pub struct SandboxArgs {
    #[arg(long)]
    pub checkout: PathBuf,
    #[arg(long)]
    pub cache: PathBuf,
    #[arg(long = "program")]
    pub programs: Vec<PathBuf>,
    #[arg(long, num_args = 2, allow_hyphen_values = true)]
    pub env: Vec<OsString>,
    /// The keeper adds this for init.
    #[arg(long)]
    pub cgroup: Option<PathBuf>,
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}
