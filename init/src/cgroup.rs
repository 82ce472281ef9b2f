//! Finds the cgroup that holds all of this pod's containers.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ctrlmesh_pod::node::pod_of_cgroup;
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

/// Where the pod's cgroup is.
#[derive(Clone, Debug)]
pub enum PodCgroup {
    /// The cgroup is this cgroup v2 directory, and the calling process is in it.
    At(PathBuf),
    /// The cgroup is to be found above the calling process's, in the first of these mounts of the cgroup tree that
    /// shows it.
    Under(Vec<PathBuf>),
    /// The cgroup is this cgroup v2 directory. The caller is outside it, and so cannot probe the programs there.
    Foreign(PathBuf),
}

impl Default for PodCgroup {
    fn default() -> Self {
        Self::Under(vec!["/run/ctrlmesh/cgroup".into(), "/sys/fs/cgroup".into()])
    }
}

impl PodCgroup {
    pub(crate) fn locate(&self) -> Result<PathBuf> {
        match self {
            Self::At(path) => check(path),
            Self::Under(roots) => search(roots),
            Self::Foreign(path) => open(path),
        }
    }
}

fn open(path: &Path) -> Result<PathBuf> {
    let shown = path.display();
    let path = path.canonicalize().with_context(|| format!("cannot open the cgroup {shown}"))?;
    ensure!(is_cgroup2(&path), "{shown} is not a cgroup v2 directory");
    Ok(path)
}

fn check(path: &Path) -> Result<PathBuf> {
    let (shown, path) = (path.display(), open(path)?);
    ensure!(
        own_cgroup(&path).is_some(),
        "this process is not in the cgroup {shown}, so it cannot probe from there; run it inside the pod"
    );
    Ok(path)
}

fn search(roots: &[PathBuf]) -> Result<PathBuf> {
    let shown = roots.iter().map(|root| root.display().to_string()).collect::<Vec<_>>().join(" or ");
    // A node with both cgroup versions mounts the second one at `unified`.
    let trees = roots.iter().filter_map(|root| {
        [root.clone(), root.join("unified")].into_iter().find(|tree| is_cgroup2(tree))?.canonicalize().ok()
    });
    let trees: Vec<_> = trees.collect();
    ensure!(!trees.is_empty(), "no cgroup v2 tree is mounted at {shown}");
    for tree in trees {
        if let Some(own) = own_cgroup(&tree)
            && let Some(pod) = own.strip_prefix(&tree).ok().and_then(pod_above)
        {
            return Ok(tree.join(pod));
        }
    }
    bail!(
        "the pod's cgroup is not visible under {shown}; \
         mount the node's /sys/fs/cgroup read-only at --cgroup-root, or pass --cgroup"
    )
}

fn is_cgroup2(path: &Path) -> bool {
    statfs(path).is_ok_and(|filesystem| filesystem.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

/// This process's cgroup, in the tree that `cgroup` is in.
pub fn own_cgroup_in_tree_of(cgroup: &Path) -> Option<PathBuf> {
    cgroup.ancestors().take_while(|it| is_cgroup2(it)).find_map(own_cgroup)
}

/// The cgroup at or below `top` that lists this process. `/proc/self/cgroup` cannot say, as a
/// container's cgroup namespace cuts that path short; `cgroup.procs` gives the reader's own pids.
fn own_cgroup(top: &Path) -> Option<PathBuf> {
    let pid = std::process::id().to_string();
    let mut pending = vec![top.to_owned()];
    // Other pods' cgroups vanish during the walk, so what cannot be read is passed over.
    while let Some(cgroup) = pending.pop() {
        if fs::read_to_string(cgroup.join("cgroup.procs"))
            .is_ok_and(|pids| pids.lines().any(|line| line == pid))
        {
            return Some(cgroup);
        }
        let entries = fs::read_dir(&cgroup).into_iter().flatten().flatten();
        pending.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|dir| dir.path()),
        );
    }
    None
}

/// The nearest cgroup that kubelet named for a pod (some runtimes nest a container two deep), else
/// the parent. Never the top of the tree, where programs would outlive the pod.
fn pod_above(container: &Path) -> Option<&Path> {
    let parent = container.parent()?;
    let is_pod = |cgroup: &&Path| cgroup.file_name().and_then(|name| pod_of_cgroup(name.to_str()?)).is_some();
    container.ancestors().find(is_pod).or(Some(parent)).filter(|pod| !pod.as_os_str().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pod_is_found_in_each_runtimes_layout() {
        let cgroupfs = "kubepods/burstable/pod0b1c7f3e-52a4-4c1d-9e55-7d1f0a9b3c21";
        let systemd = "kubepods.slice/kubepods-pod0b1c7f3e_52a4_4c1d_9e55_7d1f0a9b3c21.slice";
        for (pod, container) in [
            (cgroupfs, "9f2c"),
            (systemd, "cri-containerd-9f2c.scope"),
            (systemd, "crio-9f2c.scope/container"),
            ("sandboxes/web", "init"),
        ] {
            assert_eq!(pod_above(&Path::new(pod).join(container)), Some(Path::new(pod)));
        }
    }

    #[test]
    fn the_top_of_the_tree_is_no_pod() {
        assert_eq!(pod_above(Path::new("")), None);
        assert_eq!(pod_above(Path::new("init.scope")), None);
    }
}
