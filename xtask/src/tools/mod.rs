//! Finds the programs that tests and the demo run, and installs the missing ones.

mod packages;
pub mod system;
mod version;

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use self::version::Version;
use crate::command::Run;
use crate::{paths, progress};

/// What is installed when the machine has no Kubernetes of this minor version or later.
const KUBERNETES: Version = Version(1, 34, 3);
/// With etcd 3.4, a plain watch on a recent Kubernetes ends in an error.
const OLDEST_ETCD: Version = Version(3, 5, 0);

/// A program, and the versions of it that will do.
struct Tool {
    name: &'static str,
    version_arguments: &'static [&'static str],
    oldest: Version,
    /// Whether a later minor version is no substitute.
    exact: bool,
}

/// The paths of etcd, kube-apiserver and kubectl: from `KUBEBUILDER_ASSETS`, `PATH` or the cache, in that order.
///
/// `CTRLMESH_KUBERNETES=1.21.2` asks for that minor version, and installs that release if there is none.
pub fn control_plane() -> Result<Vec<PathBuf>> {
    let chosen = env::var("CTRLMESH_KUBERNETES").ok().filter(|text| !text.is_empty()).map(|text| {
        Version::find(&text)
            .with_context(|| format!("CTRLMESH_KUBERNETES is {text:?}; write it like {KUBERNETES}"))
    });
    let (exact, release) = (chosen.is_some(), chosen.transpose()?.unwrap_or(KUBERNETES));
    let oldest = Version(release.0, release.1, 0);
    let etcd = Tool { name: "etcd", version_arguments: &["--version"], oldest: OLDEST_ETCD, exact: false };
    let apiserver = Tool { name: "kube-apiserver", version_arguments: &["--version"], oldest, exact };
    let kubectl = Tool { name: "kubectl", version_arguments: &["version", "--client"], oldest, exact };

    let cache = paths::cache()?;
    let (conda, debian) = (cache.join(format!("kubernetes-{release}")), cache.join("etcd"));
    let mut dirs: Vec<_> = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from).into_iter().collect();
    dirs.extend(system::search_path());
    dirs.extend([conda.join("bin"), debian.clone()]);

    // Another run may be installing; until it is done, its files are not to be trusted.
    let turn = File::create(cache.join("control-plane.lock"))?;
    turn.lock()?;
    let from_conda = || packages::conda_kubernetes(release, &conda);
    let from_debian = || packages::debian_etcd(&debian);
    Ok(vec![
        apiserver.obtain(&dirs, &[&from_conda])?,
        kubectl.obtain(&dirs, &[&from_conda])?,
        etcd.obtain(&dirs, &[&from_debian])?,
    ])
}

impl Tool {
    /// Looks in `dirs`, and again after each of `installers` until it is there.
    fn obtain(&self, dirs: &[PathBuf], installers: &[&dyn Fn() -> Result<()>]) -> Result<PathBuf> {
        let mut obstacles = match self.search(dirs) {
            Ok(path) => return Ok(path),
            Err(unfit) => unfit,
        };
        obstacles.iter().for_each(|unfit| progress::step("Skipping", unfit));
        for install in installers {
            match install().map(|()| self.search(dirs)) {
                Ok(Ok(path)) => return Ok(path),
                Ok(Err(unfit)) => obstacles.extend(unfit),
                Err(error) => obstacles.push(format!("{error:#}")),
            }
        }
        let Version(major, minor, _) = self.oldest;
        bail!("cannot get {} {major}.{minor}:\n  {}", self.name, obstacles.join("\n  "))
    }

    /// The first that will do, or what is wrong with each one that is there.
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
        if &magic != b"\x7fELF" {
            bail!("it is a script, not the program itself");
        }
        let report = Command::new(real).args(self.version_arguments).read()?;
        let version = Version::find(&report).context("it reports no version")?;
        let Version(major, minor, _) = self.oldest;
        if version < self.oldest || (self.exact && version >= Version(major, minor + 1, 0)) {
            bail!("it is {version}, not {major}.{minor}{}", if self.exact { "" } else { " or later" });
        }
        Ok(())
    }
}
