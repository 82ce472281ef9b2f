//! Finds the programs that tests and the demo run, and installs the missing ones.

mod envtest;
pub mod kernels;
pub mod node;
pub mod packages;
pub mod peers;
pub mod system;
mod tool;
mod version;

use std::env;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use self::tool::{Installer, RequiredTool};
use crate::paths;

pub use self::version::ToolVersion;

/// What is installed when the machine has no Kubernetes of this minor version or later.
const KUBERNETES: ToolVersion = ToolVersion(1, 34, 3);
/// The second version, for scenarios with several clusters.
const OLDER_KUBERNETES: ToolVersion = ToolVersion(1, 29, 4);
/// With etcd 3.4, a plain watch on a recent Kubernetes ends in an error.
const OLDEST_ETCD: ToolVersion = ToolVersion(3, 5, 0);
/// What Debian 12 has.
const OLDEST_PROMETHEUS: ToolVersion = ToolVersion(2, 42, 0);

/// The paths of etcd, kube-apiserver and kubectl: from `KUBEBUILDER_ASSETS`, `PATH` or the cache, in that order.
///
/// `CTRLMESH_KUBERNETES=1.21.2` asks for that minor version, and installs that release if there is none.
pub fn control_plane() -> Result<Vec<PathBuf>> {
    control_plane_and(&[])
}

/// The kube-controller-manager of the same Kubernetes as [`control_plane`].
pub fn controller_manager() -> Result<PathBuf> {
    control_plane_and(&["kube-controller-manager"])?.pop().context("cannot get kube-controller-manager")
}

/// An earlier kube-apiserver, under the name `older-apiserver`.
pub fn older_apiserver() -> Result<PathBuf> {
    let conda = paths::cache()?.join(format!("kubernetes-{OLDER_KUBERNETES}"));
    let (real, link) = (conda.join("bin/kube-apiserver"), conda.join("older-apiserver"));
    let lock_file = File::create(paths::cache()?.join("control-plane.lock"))?;
    lock_file.lock()?;
    if !link.exists() {
        packages::conda_kubernetes(OLDER_KUBERNETES, &conda)?;
        std::fs::hard_link(real, &link)?;
    }
    Ok(link)
}

/// Prometheus: from `PATH`, or else unpacked into the cache, since installing it would start it as a service.
pub fn prometheus() -> Result<PathBuf> {
    let tool = RequiredTool {
        name: "prometheus",
        version_arguments: &["--version"],
        oldest: OLDEST_PROMETHEUS,
        exact: false,
    };
    let unpacked = paths::cache()?.join("prometheus");
    let lock_file = File::create(unpacked.with_extension("lock"))?;
    lock_file.lock()?;
    let from_debian = || packages::debian("bookworm", &[("prometheus", &["usr/bin/prometheus"])], &unpacked);
    tool.obtain(&[paths::search_path(), vec![unpacked.clone()]].concat(), &[&from_debian])
        .map_err(|blockers| anyhow!("cannot get {tool}:\n  {}\nPut it on PATH", blockers.join("\n  ")))
}

/// Whether `CTRLMESH_KUBERNETES` asks for a Kubernetes before the pinned one.
pub fn is_older_kubernetes() -> Result<bool> {
    Ok(chosen_kubernetes()?.is_some_and(|chosen| chosen.1 < KUBERNETES.1))
}

fn chosen_kubernetes() -> Result<Option<ToolVersion>> {
    let chosen = env::var("CTRLMESH_KUBERNETES").ok().filter(|text| !text.is_empty()).map(|text| {
        ToolVersion::find(&text)
            .with_context(|| format!("CTRLMESH_KUBERNETES is {text:?}; write it like {KUBERNETES}"))
    });
    chosen.transpose()
}

/// As [`control_plane`], followed by other `components` of the same Kubernetes.
fn control_plane_and(components: &[&'static str]) -> Result<Vec<PathBuf>> {
    let chosen = chosen_kubernetes()?;
    let (exact, release) = (chosen.is_some(), chosen.unwrap_or(KUBERNETES));
    let oldest = ToolVersion(release.0, release.1, 0);
    let etcd =
        RequiredTool { name: "etcd", version_arguments: &["--version"], oldest: OLDEST_ETCD, exact: false };
    let apiserver = RequiredTool { name: "kube-apiserver", version_arguments: &["--version"], oldest, exact };
    let kubectl =
        RequiredTool { name: "kubectl", version_arguments: &["version", "--client"], oldest, exact };

    let cache = paths::cache()?;
    let (conda, debian) = (cache.join(format!("kubernetes-{release}")), cache.join("etcd"));
    let envtest = cache.join(format!("envtest-{}", envtest::RELEASE));
    let mut dirs: Vec<_> = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from).into_iter().collect();
    dirs.extend(paths::search_path());
    dirs.extend([conda.join("bin"), debian.clone(), envtest.clone()]);

    // Another run may be installing; until it is done, its files are not to be trusted.
    let lock_file = File::create(cache.join("control-plane.lock"))?;
    lock_file.lock()?;
    let from_conda = || packages::conda_kubernetes(release, &conda);
    let from_debian = || packages::debian_etcd(&debian);
    let from_envtest = || envtest::install(&envtest);
    let kubernetes: &[Installer] =
        if apiserver.accepts(envtest::RELEASE) { &[&from_conda, &from_envtest] } else { &[&from_conda] };
    let obtain = |tool: RequiredTool, installers| {
        tool.obtain(&dirs, installers).map_err(|blockers| {
            anyhow!(
                "cannot get {tool}:\n  {}\nPut it on PATH, or install it with:\n  export KUBEBUILDER_ASSETS=$(go run \
                 sigs.k8s.io/controller-runtime/tools/setup-envtest@latest use -p path {}.{}.x)",
                blockers.join("\n  "),
                release.0,
                release.1,
            )
        })
    };
    let etcd_installers: &[Installer] = &[&from_debian, &from_envtest];
    let mut programs =
        vec![obtain(apiserver, kubernetes)?, obtain(kubectl, kubernetes)?, obtain(etcd, etcd_installers)?];
    for &name in components {
        let tool = RequiredTool { name, version_arguments: &["--version"], oldest, exact };
        programs.push(tool.obtain(&dirs, &[&from_conda]).map_err(|blockers| {
            anyhow!(
                "cannot get {tool}:\n  {}\nPut it on PATH, or micromamba, which installs it",
                blockers.join("\n  ")
            )
        })?);
    }
    Ok(programs)
}
