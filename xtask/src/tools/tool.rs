//! Looks for a program of the right version.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::ToolVersion;
use crate::command::CommandExt;
use crate::progress;

/// One way to get a program into a directory that is searched.
pub type Installer<'a> = &'a dyn Fn() -> Result<()>;

/// A program, and the versions of it that will do.
pub struct RequiredTool {
    pub name: &'static str,
    pub version_arguments: &'static [&'static str],
    pub oldest: ToolVersion,
    /// Whether a later minor version is no substitute.
    pub exact: bool,
}

impl RequiredTool {
    /// Looks for the program in `dirs`, and again after each of `installers` until it is there. The error lists every
    /// failure.
    pub fn obtain(&self, dirs: &[PathBuf], installers: &[Installer]) -> Result<PathBuf, Vec<String>> {
        let mut blockers = match self.search(dirs) {
            Ok(path) => return Ok(path),
            Err(unfit) => unfit,
        };
        blockers.iter().for_each(|unfit| progress::step("Skipping", unfit));
        for install in installers {
            let found =
                install().map_err(|error| vec![format!("{error:#}")]).and_then(|()| self.search(dirs));
            match found {
                Ok(path) => return Ok(path),
                Err(more) => blockers.extend(more),
            }
        }
        Err(blockers)
    }

    pub fn accepts(&self, version: ToolVersion) -> bool {
        let ToolVersion(major, minor, _) = self.oldest;
        version >= self.oldest && (!self.exact || version < ToolVersion(major, minor + 1, 0))
    }

    /// Returns the first copy in `dirs` of an accepted version, or else what is wrong with each copy.
    fn search(&self, dirs: &[PathBuf]) -> Result<PathBuf, Vec<String>> {
        let mut unfit = Vec::new();
        for path in dirs.iter().map(|dir| dir.join(self.name)).filter(|path| path.is_file()) {
            match self.check(&path).and_then(|()| Ok(std::path::absolute(&path)?)) {
                Ok(path) => return Ok(path),
                Err(error) => unfit.push(format!("{}: {error:#}", path.display())),
            }
        }
        Err(unfit)
    }

    fn check(&self, path: &Path) -> Result<()> {
        // A version manager's shim or a snap's launcher would not work in a pod, with its uid and no home.
        let (real, mut magic) = (path.canonicalize()?, [0; 4]);
        File::open(&real)?.read_exact(&mut magic)?;
        ensure!(&magic == b"\x7fELF", "it is a script, not the program itself");
        let report = Command::new(real).args(self.version_arguments).read()?;
        let version = ToolVersion::find(&report).context("it reports no version")?;
        ensure!(self.accepts(version), "it is {version}, and we need {self}");
        Ok(())
    }
}

impl fmt::Display for RequiredTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ToolVersion(major, minor, _) = self.oldest;
        write!(f, "{} {major}.{minor}{}", self.name, if self.exact { "" } else { " or later" })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use anyhow::bail;

    use super::*;

    /// A tool whose stand-in, `echo`, reports 3.5.16.
    fn etcd(oldest: ToolVersion, exact: bool) -> RequiredTool {
        RequiredTool { name: "etcd", version_arguments: &["etcd Version: 3.5.16"], oldest, exact }
    }

    #[test]
    fn tries_installers_only_until_one_delivers() {
        let dir = tempfile::tempdir().unwrap();
        let (dirs, path) = ([dir.path().to_owned()], dir.path().join("etcd"));
        let (broken, working) = (|| bail!("no network"), || Ok(symlink("/bin/echo", &path)?));
        let tool = etcd(ToolVersion(3, 5, 0), false);

        assert_eq!(tool.obtain(&dirs, &[&broken]), Err(vec!["no network".to_owned()]));
        assert_eq!(tool.obtain(&dirs, &[&broken, &working, &|| panic!("one too many")]), Ok(path.clone()));
        assert_eq!(tool.obtain(&dirs, &[&|| panic!("it is there already")]), Ok(path));
    }

    #[test]
    fn passes_over_shims_and_wrong_versions() {
        let (shim, real) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(shim.path().join("etcd"), "#!/bin/sh\n").unwrap();
        symlink("/bin/echo", real.path().join("etcd")).unwrap();
        let dirs = [shim.path().to_owned(), real.path().to_owned()];

        assert_eq!(etcd(ToolVersion(3, 4, 0), false).obtain(&dirs, &[]), Ok(real.path().join("etcd")));
        for (tool, need) in
            [(etcd(ToolVersion(3, 6, 0), false), "3.6 or later"), (etcd(ToolVersion(3, 4, 0), true), "3.4")]
        {
            let blockers = tool.obtain(&dirs, &[]).unwrap_err();
            assert!(blockers[0].ends_with("it is a script, not the program itself"), "{blockers:?}");
            assert!(blockers[1].ends_with(&format!("it is 3.5.16, and we need etcd {need}")), "{blockers:?}");
        }
    }
}
