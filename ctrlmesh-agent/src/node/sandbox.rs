//! Finds a pod's cgroup and network namespace from its UID, with no help from the container runtime.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use ctrlmesh_pod::node::pod_of_cgroup;

/// Looks up pods' sandboxes in the node's cgroup trees and in `/proc`.
pub struct SandboxFinder {
    /// The mounted cgroup trees. Version 2 comes first, since only that takes eBPF programs.
    trees: Vec<PathBuf>,
    host_network: u64,
}

/// The cgroup and the network namespace in which a pod's containers run.
pub struct PodSandbox {
    pub cgroup: PathBuf,
    pub network: File,
    /// The namespace's inode. No other can have it while `network` is open.
    pub network_id: u64,
}

/// Another agent's thread, and the network namespace that it serves.
#[derive(Clone, Copy)]
pub struct WorkerThread {
    pub id: u32,
    pub network: u64,
}

impl SandboxFinder {
    pub fn new(root: &Path) -> anyhow::Result<Self> {
        let mut trees = vec![root.to_owned(), root.join("unified"), root.join("pids")];
        trees.retain(|tree| tree.join("cgroup.procs").exists());
        ensure!(!trees.is_empty(), "no cgroup tree is mounted at --cgroup-root {}", root.display());
        let host_network = network_of(1)
            .context("cannot see the node's network namespace; run with hostPID: true and CAP_SYS_PTRACE")?;
        Ok(Self { trees, host_network })
    }

    /// Returns the pod's sandbox, once that has a process. `before_read` is called with each cgroup on the way there.
    pub fn find(&self, uid: &str, mut before_read: impl FnMut(&Path)) -> Option<PodSandbox> {
        self.trees.iter().find_map(|tree| {
            let cgroup = pod_cgroup(tree, uid, &mut before_read)?;
            let pid = self.oldest_process(&cgroup)?;
            // Meanwhile the process may have ended, and its pid may have been reused.
            self.open(cgroup, pid).filter(|sandbox| processes(&sandbox.cgroup).contains(&pid))
        })
    }

    /// The sandbox in which an older agent's `thread` serves the pod. There may be no other way in, since CRI-O keeps
    /// a sandbox with no process in it, as between two containers.
    pub fn inherit(&self, uid: &str, thread: WorkerThread) -> Option<PodSandbox> {
        self.open(self.cgroup(uid)?, thread.id).filter(|sandbox| sandbox.network_id == thread.network)
    }

    /// Whether it is certain that none of the pod's containers runs. An agent that cannot see them does not know.
    pub fn has_no_containers(&self, uid: &str) -> bool {
        let is_helper = |pid| network_of(pid) == Some(self.host_network);
        self.cgroup(uid).is_some_and(|cgroup| processes(&cgroup).into_iter().all(is_helper))
    }

    /// Whether the pod has moved to another network namespace. `known_pid` remembers, between calls, a process that was
    /// seen in the namespace of `sandbox`.
    pub fn is_replaced(&self, sandbox: &PodSandbox, known_pid: &mut Option<u32>) -> bool {
        let is_inside = |pid: &u32| network_of(*pid) == Some(sandbox.network_id);
        *known_pid =
            known_pid.filter(is_inside).or_else(|| processes(&sandbox.cgroup).into_iter().find(is_inside));
        // A pod with no process does not count as moved. A process may also have entered the sandbox since the look
        // above.
        known_pid.is_none()
            && self
                .oldest_process(&sandbox.cgroup)
                .and_then(network_of)
                .is_some_and(|it| it != sandbox.network_id)
    }

    fn cgroup(&self, uid: &str) -> Option<PathBuf> {
        self.trees.iter().find_map(|tree| pod_cgroup(tree, uid, |_| {}))
    }

    fn open(&self, cgroup: PathBuf, pid: u32) -> Option<PodSandbox> {
        let network = File::open(format!("/proc/{pid}/ns/net")).ok()?;
        let network_id = network.metadata().ok()?.ino();
        (network_id != self.host_network).then_some(PodSandbox { cgroup, network, network_id })
    }

    /// Returns the pod's oldest process, since a later one may have made a namespace of its own. The runtime's helpers,
    /// such as conmon, are in the host's namespace and do not count.
    fn oldest_process(&self, cgroup: &Path) -> Option<u32> {
        let is_contained = |pid: &u32| network_of(*pid).is_some_and(|network| network != self.host_network);
        let dated =
            processes(cgroup).into_iter().filter(is_contained).filter_map(|pid| Some((started(pid)?, pid)));
        dated.min().map(|(_, pid)| pid)
    }
}

/// Searches `tree` for the pod's cgroup. It never looks inside a pod or a service, where anyone can choose a cgroup's
/// name.
fn pod_cgroup(tree: &Path, uid: &str, mut before_read: impl FnMut(&Path)) -> Option<PathBuf> {
    let mut pending = VecDeque::from([tree.to_owned()]);
    while let Some(parent) = pending.pop_front() {
        before_read(&parent);
        for child in children(&parent) {
            let name = child.file_name().unwrap_or_default().to_string_lossy();
            match pod_of_cgroup(&name) {
                Some(owner) if owner == uid => {
                    before_read(&child);
                    return Some(child);
                }
                None if !name.ends_with(".service") && !name.ends_with(".scope") => pending.push_back(child),
                _ => {}
            }
        }
    }
    None
}

/// Returns the pids in `cgroup` and in all cgroups below it.
fn processes(cgroup: &Path) -> Vec<u32> {
    let (mut pending, mut pids) = (vec![cgroup.to_owned()], Vec::new());
    while let Some(cgroup) = pending.pop() {
        let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
        pids.extend(listed.lines().filter_map(|pid| pid.parse::<u32>().ok()));
        pending.extend(children(&cgroup));
    }
    pids
}

/// Cgroups vanish at any moment, so what cannot be read is passed over.
fn children(cgroup: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

fn network_of(pid: u32) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/net")).ok().map(|namespace| namespace.ino())
}

/// Returns when a process started, in clock ticks since boot.
fn started(pid: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0b1c7f3e-52a4-4c1d-9e55-7d1f0a9b3c21";

    #[test]
    fn a_pod_and_its_processes_are_found_in_each_runtimes_layout() {
        let slice = format!("pod{}.slice", UID.replace('-', "_"));
        let systemd = format!("kubepods.slice/kubepods-burstable.slice/kubepods-burstable-{slice}");
        for (pod, container) in [
            (format!("kubepods/pod{UID}"), "9f2c"),
            (format!("kubepods/besteffort/pod{UID}"), "crio-9f2c"),
            (systemd.clone(), "cri-containerd-9f2c.scope"),
            (systemd, "crio-9f2c.scope/container"),
            (
                format!("kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-{slice}"),
                "cri-containerd-9f2c.scope",
            ),
        ] {
            let tree = tempfile::tempdir().unwrap();
            let namesake = format!("kubepods/pod{}/pod{UID}", UID.replace('0', "1"));
            fs::create_dir_all(tree.path().join(namesake)).unwrap();
            assert_eq!(pod_cgroup(tree.path(), UID, |_| {}), None);

            let pod = tree.path().join(pod);
            fs::create_dir_all(pod.join(container)).unwrap();
            fs::write(pod.join(container).join("cgroup.procs"), "7\n8\n").unwrap();
            assert_eq!(processes(&pod), [7, 8]);
            assert_eq!(pod_cgroup(tree.path(), UID, |_| {}), Some(pod));
        }
    }

    #[test]
    fn a_cgroup_inside_a_service_is_not_taken_for_the_pod() {
        let tree = tempfile::tempdir().unwrap();
        for unit in ["system.slice/docker.service", "user.slice/session-1.scope"] {
            fs::create_dir_all(tree.path().join(unit).join(format!("pod{UID}"))).unwrap();
        }
        assert_eq!(pod_cgroup(tree.path(), UID, |_| {}), None);
    }
}
