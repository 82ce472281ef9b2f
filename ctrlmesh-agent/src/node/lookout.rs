//! When to look for a pod's sandbox.
//!
//! Nothing announces that a process has entered a network namespace. But just before that, the runtime makes or
//! fills a cgroup, which inotify does announce. So a pod is polled for, rapidly after such a stir and slowly otherwise.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ctrlmesh_pod::node::pod_of_cgroup;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tracing::{debug, warn};

use super::lock;

/// A pause is a tenth of the time since the last stir, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// One for all pods, since root may have only 128 inotify instances on a node.
pub struct Lookout {
    inotify: Option<(Inotify, AsyncFd<OwnedFd>)>,
    watches: Mutex<BTreeMap<WatchDescriptor, Vec<Watcher>>>,
}

struct Watcher {
    stirred: Arc<Notify>,
    /// The UID of the pod whose cgroup may appear here. `None` if this is that cgroup, or its file.
    awaits: Option<String>,
}

/// The wait for one pod's next sandbox.
pub struct Vigil<'a> {
    lookout: &'a Lookout,
    uid: &'a str,
    watches: BTreeSet<WatchDescriptor>,
    stirred: Arc<Notify>,
    since: Instant,
}

impl Lookout {
    pub fn new() -> Self {
        let inotify = open().inspect_err(|error| {
            warn!(%error, "without inotify, a pod may wait {LONGEST_PAUSE:?} longer; raise fs.inotify.max_user_instances");
        });
        Self { inotify: inotify.ok(), watches: Mutex::default() }
    }

    pub fn vigil<'a>(&'a self, uid: &'a str) -> Vigil<'a> {
        Vigil { lookout: self, uid, watches: BTreeSet::new(), stirred: Arc::default(), since: Instant::now() }
    }

    /// Passes each stir on to the pod that it concerns. Never ends.
    pub async fn run(&self) {
        while let Some((inotify, readiness)) = &self.inotify
            && let Ok(events) = readiness.async_io(Interest::READABLE, |_| Ok(inotify.read_events()?)).await
        {
            let watches = lock(&self.watches);
            for event in events {
                let concerned = watches.get(&event.wd).into_iter().flatten().filter(|it| it.minds(&event));
                concerned.for_each(|watcher| watcher.stirred.notify_one());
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

impl Watcher {
    fn minds(&self, event: &InotifyEvent) -> bool {
        let name = event.name.as_ref().and_then(|name| name.to_str()).unwrap_or_default();
        self.awaits.is_none() || pod_of_cgroup(name) == self.awaits
    }
}

impl Vigil<'_> {
    /// Call this before reading `cgroup`, which is the pod's or one that the pod's may appear in.
    pub fn watch(&mut self, cgroup: &Path) {
        let is_own = cgroup.file_name().and_then(|name| pod_of_cgroup(name.to_str()?)).is_some();
        self.add(cgroup, AddWatchFlags::IN_CREATE, is_own);
        if is_own {
            // The kernel tells a directory's watch of this file's changes only while the file is in its cache.
            self.add(&cgroup.join("cgroup.events"), AddWatchFlags::IN_MODIFY, is_own);
        }
    }

    fn add(&mut self, path: &Path, events: AddWatchFlags, is_own: bool) {
        let Some((inotify, _)) = &self.lookout.inotify else { return };
        match inotify.add_watch(path, events) {
            Ok(watch) if self.watches.insert(watch) => {
                let (stirred, awaits) = (self.stirred.clone(), (!is_own).then(|| self.uid.to_owned()));
                lock(&self.lookout.watches).entry(watch).or_default().push(Watcher { stirred, awaits });
            }
            Ok(_) => {}
            Err(error) => debug!(%error, path = %path.display(), "cannot watch a cgroup"),
        }
    }

    /// Resolves when it is time to look again.
    pub async fn pause(&mut self) {
        let pause = (self.since.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        if timeout(pause, self.stirred.notified()).await.is_ok() {
            self.since = Instant::now();
        }
    }
}

impl Drop for Vigil<'_> {
    fn drop(&mut self) {
        let Some((inotify, _)) = &self.lookout.inotify else { return };
        let mut watches = lock(&self.lookout.watches);
        for watch in &self.watches {
            let watchers = watches.entry(*watch).or_default();
            watchers.retain(|watcher| !Arc::ptr_eq(&watcher.stirred, &self.stirred));
            if watchers.is_empty() {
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
    async fn each_step_toward_a_sandbox_stirs_its_pod_alone() {
        let (tree, lookout) = (tempfile::tempdir().unwrap(), Lookout::new());
        let [mut vigil, mut other] = UIDS.map(|uid| lookout.vigil(uid));
        let (pod, stirred) = (tree.path().join(format!("pod{}", UIDS[0])), vigil.stirred.clone());
        let stir = async || {
            tokio::select! {
                () = lookout.run() => {}
                heard = timeout(Duration::from_secs(60), stirred.notified()) => heard.unwrap(),
            }
        };
        vigil.watch(tree.path());
        other.watch(tree.path());
        fs::create_dir(&pod).unwrap();
        stir().await;

        fs::write(pod.join("cgroup.events"), "").unwrap();
        vigil.watch(&pod);
        fs::create_dir(pod.join("9f2c")).unwrap();
        stir().await;
        fs::write(pod.join("cgroup.events"), "populated 1").unwrap();
        stir().await;
        assert!(other.stirred.notified().now_or_never().is_none());

        drop((vigil, other));
        assert!(lock(&lookout.watches).is_empty());
    }
}
