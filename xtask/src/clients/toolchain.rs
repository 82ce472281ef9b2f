//! Finds another language's tools on `PATH`, or installs them into the cache.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::Run;
use crate::tools::{Version, packages, system};
use crate::{paths, progress};

/// What a language needs.
pub struct Toolchain {
    pub name: &'static str,
    /// A command that prints its version.
    pub version: (&'static str, &'static str),
    /// The other programs that must be there.
    pub companions: &'static [&'static str],
    pub oldest: Version,
    /// The conda-forge packages that provide it all.
    pub packages: &'static [&'static str],
}

/// The directories in which a [`Toolchain`] was found.
pub struct Found(Vec<PathBuf>);

impl Toolchain {
    pub fn obtain(&self) -> Result<Found> {
        let system = Found(system::search_path());
        let Err(unfit) = self.check(&system) else {
            return Ok(system);
        };
        let prefix = paths::cache()?.join(self.packages.join("-").replace('=', "-"));
        let turn = File::create(paths::cache()?.join("toolchains.lock"))?;
        turn.lock()?;
        let cached = Found([vec![prefix.join("bin")], system.0].concat());
        if self.check(&cached).is_err() {
            progress::step("Installing", format!("{} from conda-forge, as {unfit:#}", self.name));
            packages::conda(self.packages, &prefix).and_then(|()| self.check(&cached)).with_context(|| {
                let Self { name, oldest, .. } = self;
                format!("{unfit:#}; put {name} (version {oldest} or later) on PATH, or micromamba, which installs it")
            })?;
        }
        Ok(cached)
    }

    fn check(&self, found: &Found) -> Result<()> {
        let (program, argument) = self.version;
        let report = found.command(program, &paths::workspace())?.arg(argument).read()?;
        let version = Version::find(&report).with_context(|| format!("{program} reports no version"))?;
        ensure!(version >= self.oldest, "{program} is only {version}");
        self.companions.iter().try_for_each(|program| found.path(program).map(drop))
    }
}

impl Found {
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
