//! Unpacks packages of conda-forge and of Debian into the cache. Neither touches the system.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::ToolVersion;
use crate::command::CommandExt;
use crate::{paths, progress};

/// The first Debian release with etcd 3.5. conda-forge has only 3.4.
const ETCD_SUITE: &str = "trixie";

/// Makes the environment `prefix`, with kube-apiserver and kubectl in its `bin`.
pub fn conda_kubernetes(version: ToolVersion, prefix: &Path) -> Result<()> {
    progress::step("Installing", format!("Kubernetes {version} from conda-forge"));
    conda(&["server", "client"].map(|part| format!("kubernetes-{part}={version}")), prefix)
}

/// Makes the environment `prefix` of these conda-forge packages.
pub fn conda(packages: &[impl AsRef<OsStr>], prefix: &Path) -> Result<()> {
    let mut micromamba =
        Command::new(paths::find_program("micromamba").context("micromamba is not on PATH")?);
    micromamba.args(["create", "--yes", "--quiet", "--channel=conda-forge", "--prefix"]).arg(prefix);
    micromamba.args(packages).read().map(drop)
}

/// Puts etcd in `bin`.
pub fn debian_etcd(bin: &Path) -> Result<()> {
    debian(ETCD_SUITE, &[("etcd-server", &["usr/bin/etcd"])], bin)
}

/// Puts some files of each package in `bin`.
pub fn debian(suite: &str, packages: &[(&str, &[&str])], bin: &Path) -> Result<()> {
    let names: Vec<_> = packages.iter().map(|(name, _)| *name).collect();
    progress::step("Installing", format!("{} from Debian {suite}", names.join(", ")));
    let apt = Apt::new(suite, bin)?;
    let unpacked = apt.unpack(&names)?;
    for file in packages.iter().flat_map(|(_, files)| *files).map(|file| unpacked.join(file)) {
        let name = file.file_name().context("a file has no name")?;
        fs::rename(&file, bin.join(name)).with_context(|| format!("no package has {}", file.display()))?;
    }
    Ok(())
}

/// apt for one Debian release, on the mirror that it already uses, with a source list and state of our own.
pub struct Apt(TempDir);

impl Apt {
    /// Fetches the package lists of `suite`. They stay under `dir` until the result is dropped.
    pub fn new(suite: &str, dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir)?;
        let apt = Self(tempfile::tempdir_in(dir)?);
        fs::create_dir_all(apt.0.path().join("lists/partial"))?;
        fs::write(apt.0.path().join("sources.list"), debian_source(suite)?)?;
        apt.command("apt-get").arg("update").read().map(|_| apt)
    }

    /// The package that `metapackage` stands for.
    pub fn resolve(&self, metapackage: &str) -> Result<String> {
        let listing = self.command("apt-cache").args(["depends", metapackage]).env("LC_ALL", "C").read()?;
        let name = listing.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(name.with_context(|| format!("{metapackage} depends on nothing"))?.to_owned())
    }

    /// Downloads `packages`, and gives the directory that has their files.
    pub fn unpack(&self, packages: &[&str]) -> Result<PathBuf> {
        self.command("apt-get").arg("download").args(packages).read()?;
        let files = self.0.path().join("files");
        for package in fs::read_dir(&self.0)?.flatten().map(|file| file.path()) {
            if package.extension().is_some_and(|it| it == "deb") {
                Command::new("dpkg").arg("--extract").arg(package).arg(&files).read()?;
            }
        }
        Ok(files)
    }

    fn command(&self, program: &str) -> Command {
        let mut apt = Command::new(program);
        for (option, name) in [("Etc::SourceList", "sources.list"), ("State::Lists", "lists"), ("Cache", ".")]
        {
            apt.arg(format!("-oDir::{option}={}", self.0.path().join(name).display()));
        }
        apt.args([
            "-oDir::Etc::SourceParts=-",
            "-oDir::State::Status=/dev/null",
            "-oAcquire::Languages=none",
        ]);
        apt.current_dir(&self.0);
        apt
    }
}

/// A line of `sources.list` for `suite`.
pub fn debian_source(suite: &str) -> Result<String> {
    let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
    Ok(format!("deb [signed-by={keyring}] {} {suite} main\n", debian_mirror()?))
}

fn debian_mirror() -> Result<String> {
    // Without --no-release-info, apt lists nothing until the system's own first update.
    let arguments = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
    let mirrors = Command::new(paths::find_program("apt-get").context("this system has no apt")?)
        .args(arguments)
        .read()?;
    let is_debian = |uri: &&str| uri.ends_with("/debian/") || uri.ends_with("/debian.list/");
    Ok(mirrors.lines().find(is_debian).context("apt uses no Debian mirror")?.to_owned())
}
