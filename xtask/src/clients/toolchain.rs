//! Finds another language's tools on `PATH`, or installs them into the cache.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::CommandExt;
use crate::tools::{ToolVersion, packages};
use crate::{paths, progress};

/// The programs that another language needs, and where to get them.
pub struct LanguageToolchain {
    pub name: &'static str,
    /// A command that prints its version.
    pub version: (&'static str, &'static str),
    /// The other programs that must be there.
    pub companions: &'static [&'static str],
    pub oldest: ToolVersion,
    /// The conda-forge packages that provide it all.
    pub packages: &'static [&'static str],
}

/// The directories in which a [`LanguageToolchain`] was found.
pub struct ToolchainDirs(Vec<PathBuf>);

impl LanguageToolchain {
    pub fn obtain(&self) -> Result<ToolchainDirs> {
        let system = ToolchainDirs(paths::search_path());
        let Err(unfit) = self.check(&system) else {
            return Ok(system);
        };
        let prefix = paths::cache()?.join(self.packages.join("-").replace('=', "-"));
        let lock_file = File::create(paths::cache()?.join("toolchains.lock"))?;
        lock_file.lock()?;
        let cached = ToolchainDirs([vec![prefix.join("bin")], system.0].concat());
        if self.check(&cached).is_err() {
            progress::step("Installing", format!("{} from conda-forge, as {unfit:#}", self.name));
            packages::conda(self.packages, &prefix).and_then(|()| self.check(&cached)).with_context(|| {
                let Self { name, oldest, .. } = self;
                format!("{unfit:#}; put {name} (version {oldest} or later) on PATH, or micromamba, which installs it")
            })?;
        }
        Ok(cached)
    }

    fn check(&self, found: &ToolchainDirs) -> Result<()> {
        let (program, argument) = self.version;
        let report = found.command(program, &paths::workspace())?.arg(argument).read()?;
        let version = ToolVersion::find(&report).with_context(|| format!("{program} reports no version"))?;
        ensure!(version >= self.oldest, "{program} is only {version}");
        self.companions.iter().try_for_each(|program| found.path(program).map(drop))
    }
}

impl ToolchainDirs {
    pub fn path(&self, program: &str) -> Result<PathBuf> {
        let path = self.0.iter().map(|dir| dir.join(program)).find(|path| path.is_file());
        path.with_context(|| format!("{program} is missing"))
    }

    /// `program` in `dir`, with a `PATH` on which it finds its companions.
    pub fn command(&self, program: &str, dir: &Path) -> Result<Command> {
        let mut command = Command::new(self.path(program)?);
        command.current_dir(dir).env("PATH", env::join_paths(&self.0)?);
        Ok(command)
    }
}
