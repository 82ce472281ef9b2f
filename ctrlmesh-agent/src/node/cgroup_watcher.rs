//! Watches the cgroup tree to tell when a pod's sandbox may have appeared.
//!
//! Nothing announces that a process has entered a network namespace. But just before that, the runtime creates or fills
//! a cgroup, which inotify does announce. So a pod is polled for, often after such an event and seldom otherwise.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ctrlmesh_pod::node::pod_of_cgroup;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tracing::{debug, warn};

/// The pause between two polls is a tenth of the time since the last event, within these bounds.
const MIN_PAUSE: Duration = Duration::from_millis(3);
const MAX_PAUSE: Duration = Duration::from_millis(500);

/// Watches cgroups for all pods with one inotify instance, since root may have only 128 on a node.
pub struct CgroupWatcher {
    inotify: Option<(Inotify, AsyncFd<OwnedFd>)>,
    watches: Mutex<BTreeMap<WatchDescriptor, Vec<CgroupSubscriber>>>,
}

/// One pod's interest in the events of one watched path.
struct CgroupSubscriber {
    notify: Arc<Notify>,
    /// The UID of the pod whose cgroup may appear in the watched directory. `None` if the path is the pod's own cgroup
    /// or a file in it, where every event counts.
    awaited_uid: Option<String>,
}

/// The inotify watches of one pod that waits for its next sandbox. Dropping it removes them.
pub struct SandboxWatch<'a> {
    cgroup_watcher: &'a CgroupWatcher,
    uid: &'a str,
    watches: BTreeSet<WatchDescriptor>,
    notify: Arc<Notify>,
    last_event: Instant,
}

impl CgroupWatcher {
    pub fn new() -> Self {
        let inotify = open().inspect_err(|error| {
            warn!(%error, "without inotify, a pod may wait {MAX_PAUSE:?} longer; raise fs.inotify.max_user_instances");
        });
        Self { inotify: inotify.ok(), watches: Mutex::default() }
    }

    pub fn watch_pod<'a>(&'a self, uid: &'a str) -> SandboxWatch<'a> {
        SandboxWatch {
            cgroup_watcher: self,
            uid,
            watches: BTreeSet::new(),
            notify: Arc::default(),
            last_event: Instant::now(),
        }
    }

    /// Passes each inotify event on to the pod that it concerns. Never ends.
    pub async fn run(&self) {
        while let Some((inotify, readiness)) = &self.inotify
            && let Ok(events) = readiness.async_io(Interest::READABLE, |_| Ok(inotify.read_events()?)).await
        {
            let watches = self.watches.lock();
            for event in events {
                let concerned =
                    watches.get(&event.wd).into_iter().flatten().filter(|it| it.is_interested_in(&event));
                concerned.for_each(|subscriber| subscriber.notify.notify_one());
            }
        }
        std::future::pending().await
    }
}

#[expect(unsafe_code, reason = "tokio cannot tell that a descriptor is owned")]
fn open() -> io::Result<(Inotify, AsyncFd<OwnedFd>)> {
    let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
    let copy = inotify.as_fd().try_clone_to_owned()?;
    // SAFETY: the copy is owned, and never replaced, so it stays open while it is registered.
    Ok((inotify, unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?))
}

impl CgroupSubscriber {
    fn is_interested_in(&self, event: &InotifyEvent) -> bool {
        let name = event.name.as_ref().and_then(|name| name.to_str()).unwrap_or_default();
        self.awaited_uid.is_none() || pod_of_cgroup(name) == self.awaited_uid
    }
}

impl SandboxWatch<'_> {
    /// Watches `cgroup`, which is the pod's or one that the pod's may appear in. Call this before reading the cgroup,
    /// so that no change is missed.
    pub fn add_cgroup(&mut self, cgroup: &Path) {
        let is_own = cgroup.file_name().and_then(|name| pod_of_cgroup(name.to_str()?)).is_some();
        self.add(cgroup, AddWatchFlags::IN_CREATE, is_own);
        if is_own {
            // The kernel tells a directory's watch of this file's changes only while the file is in its cache.
            self.add(&cgroup.join("cgroup.events"), AddWatchFlags::IN_MODIFY, is_own);
        }
    }

    fn add(&mut self, path: &Path, events: AddWatchFlags, is_own: bool) {
        let Some((inotify, _)) = &self.cgroup_watcher.inotify else { return };
        match inotify.add_watch(path, events) {
            Ok(watch) if self.watches.insert(watch) => {
                let (notify, awaited_uid) = (self.notify.clone(), (!is_own).then(|| self.uid.to_owned()));
                self.cgroup_watcher
                    .watches
                    .lock()
                    .entry(watch)
                    .or_default()
                    .push(CgroupSubscriber { notify, awaited_uid });
            }
            Ok(_) => {}
            Err(error) => debug!(%error, path = %path.display(), "cannot watch a cgroup"),
        }
    }

    /// Resolves when it is time to look for the sandbox again.
    pub async fn pause(&mut self) {
        let pause = (self.last_event.elapsed() / 10).clamp(MIN_PAUSE, MAX_PAUSE);
        if timeout(pause, self.notify.notified()).await.is_ok() {
            self.last_event = Instant::now();
        }
    }
}

impl Drop for SandboxWatch<'_> {
    fn drop(&mut self) {
        let Some((inotify, _)) = &self.cgroup_watcher.inotify else { return };
        let mut watches = self.cgroup_watcher.watches.lock();
        for watch in &self.watches {
            let subscribers = watches.entry(*watch).or_default();
            subscribers.retain(|subscriber| !Arc::ptr_eq(&subscriber.notify, &self.notify));
            if subscribers.is_empty() {
                watches.remove(watch);
                // It fails only if the watch has gone with its cgroup.
                let _ = inotify.rm_watch(*watch);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use futures_util::FutureExt;

    use super::*;

    const UIDS: [&str; 2] = ["0b1c7f3e-52a4-4c1d-9e55-7d1f0a9b3c21", "1b1c7f3e-52a4-4c1d-9e55-7d1f0a9b3c21"];

    #[tokio::test]
    async fn each_step_toward_a_sandbox_notifies_only_its_pod() {
        let (tree, cgroup_watcher) = (tempfile::tempdir().unwrap(), CgroupWatcher::new());
        let [mut watch, mut other] = UIDS.map(|uid| cgroup_watcher.watch_pod(uid));
        let (pod, notify) = (tree.path().join(format!("pod{}", UIDS[0])), watch.notify.clone());
        let notified = async || {
            tokio::select! {
                () = cgroup_watcher.run() => {}
                detected = timeout(Duration::from_secs(60), notify.notified()) => detected.unwrap(),
            }
        };
        watch.add_cgroup(tree.path());
        other.add_cgroup(tree.path());
        fs::create_dir(&pod).unwrap();
        notified().await;

        fs::write(pod.join("cgroup.events"), "").unwrap();
        watch.add_cgroup(&pod);
        fs::create_dir(pod.join("9f2c")).unwrap();
        notified().await;
        fs::write(pod.join("cgroup.events"), "populated 1").unwrap();
        notified().await;
        assert!(other.notify.notified().now_or_never().is_none());

        drop((watch, other));
        assert!(cgroup_watcher.watches.lock().is_empty());
    }
}
