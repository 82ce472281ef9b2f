//! Hot restart: passes a pod from a running node agent to a newer one without closing the pod's ports.
//!
//! Only the holder of the lock in the pod's state directory listens for the pod and charges its breakers. A newer
//! agent asks on the Unix socket beside it, and is sent the open lock and the listening sockets themselves. So the
//! lock is never free, and the ports never close. The older agent keeps its copies of the sockets, so they stay open
//! if the newer one dies, too.

use std::fs::{self, File, TryLockError};
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ctrlmesh_pod::installation::{ADMIN_PORT, InstallationRecord};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use nix::unistd::gettid;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::sandbox::WorkerThread;
use crate::inbound::listen::{self, PodListeners, PortListeners};

/// The lock file holds four big-endian numbers of 8 bytes: the holder's [`HotRestartCandidate::started`], the same again, and
/// the id and network of its [`WorkerThread`]. If the first two differ, the thread is an earlier holder's.
const LOCK_FILE: &str = "agent.lock";
const SOCKET_FILE: &str = "agent.sock";
/// The protocol's version. A request is three big-endian numbers of 8 bytes: this version, and the two fields of an
/// [`HotRestartCandidate`]. The answer is one byte, with the lock and then the listeners attached. Agents of different
/// releases talk to each other, so the format cannot change.
const VERSION: u64 = 1;
const TIMEOUT: Duration = Duration::from_secs(15);

/// Identifies an agent that serves a pod, or asks to.
#[derive(Clone, Copy)]
pub struct HotRestartCandidate {
    /// When the agent started, in milliseconds since 1970. The later agent wins.
    pub started: u64,
    /// The inode of the pod's network namespace, as this agent sees it. Listeners in another are of no use to it.
    pub network: u64,
}

impl HotRestartCandidate {
    /// Whether this agent gives up a pod to the sender of `request`.
    fn yields_to(self, request: [u64; 3]) -> bool {
        matches!(request, [VERSION, started, network] if started > self.started && network == self.network)
    }
}

/// The agent that holds a pod's lock, as the lock file describes it.
pub struct LockHolder {
    pub started: u64,
    pub thread: Option<WorkerThread>,
}

/// A pod's listening sockets, while this agent accepts on none of them.
pub type ListenerFds = Vec<OwnedFd>;

/// An agent's exclusive right to serve a pod: the pod's lock and its listening sockets.
pub struct PodClaim {
    pub pod_listeners: PodListeners,
    pub admin: PortListeners,
    agent: HotRestartCandidate,
    requests: UnixListener,
    lock: File,
}

/// Returns the agent that serves the pod of `state_dir`, if any does.
pub fn holder(state_dir: &Path) -> Option<LockHolder> {
    let (lock, mut record) = (File::open(state_dir.join(LOCK_FILE)).ok()?, [[0; 8]; 4]);
    lock.try_lock_shared().err()?;
    lock.read_at(record.as_flattened_mut(), 0).ok().filter(|&length| length >= 8)?;
    let [started, repeat, id, network] = record.map(u64::from_be_bytes);
    let thread = id.try_into().ok().filter(|_| repeat == started).map(|id| WorkerThread { id, network });
    Some(LockHolder { started, thread })
}

impl PodClaim {
    /// Claims a pod that nobody serves, or blocks until an older agent has given it up. `kept` holds the listeners from
    /// this agent's last [`Self::hand_to`], if any.
    pub fn take(
        state_dir: &Path,
        agent: HotRestartCandidate,
        kept: ListenerFds,
        installation: &InstallationRecord,
    ) -> Result<Self> {
        let (path, socket) = (state_dir.join(LOCK_FILE), state_dir.join(SOCKET_FILE));
        let failed = || format!("cannot lock {}", path.display());
        let lock = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path)
            .with_context(failed)?;
        let (lock, ports) = match lock.try_lock() {
            Ok(()) => (lock, kept),
            Err(TryLockError::WouldBlock) => {
                request_claim(&socket, agent).context("another agent has it, and did not hand it over")?
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(failed),
        };
        let record = [agent.started, agent.started, gettid().as_raw().unsigned_abs().into(), agent.network];
        lock.write_all_at(record.map(u64::to_be_bytes).as_flattened(), 0).with_context(failed)?;
        let inherited = ports.into_iter().map(|port| TcpListener::from_std(port.into()).map(Arc::new));
        let inherited: PortListeners = inherited.collect::<Result<_, _>>()?;
        // An earlier holder may have left its socket file. If that cannot be removed, the bind reports it.
        let _ = fs::remove_file(&socket);
        let requests =
            UnixListener::bind(&socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
        let pod_listeners = PodListeners::open(installation, &inherited)?;
        Ok(Self {
            pod_listeners,
            admin: listen::inherit(&inherited, ADMIN_PORT, listen::on_loopback)?,
            agent,
            requests,
            lock,
        })
    }

    /// Resolves when a newer agent asks for the pod.
    pub async fn successor(&self) -> UnixStream {
        loop {
            let Ok((mut stream, _)) = self.requests.accept().await else {
                sleep(Duration::from_secs(1)).await;
                continue;
            };
            let request = async {
                io::Result::Ok([stream.read_u64().await?, stream.read_u64().await?, stream.read_u64().await?])
            };
            if let Ok(Ok(request)) = timeout(TIMEOUT, request).await
                && self.agent.yields_to(request)
            {
                return stream;
            }
        }
    }

    /// Sends the lock and the listeners to `successor`. Returns copies of the listeners, which keep the ports open even
    /// if the successor dies.
    pub fn hand_to(self, successor: &UnixStream) -> ListenerFds {
        let listeners = || self.pod_listeners.all().chain(&self.admin).map(AsFd::as_fd);
        let descriptors: Vec<_> =
            [self.lock.as_fd()].into_iter().chain(listeners()).map(|it| it.as_raw_fd()).collect();
        let rights = [ControlMessage::ScmRights(&descriptors)];
        match sendmsg::<()>(
            successor.as_raw_fd(),
            &[IoSlice::new(&[0])],
            &rights,
            MsgFlags::MSG_NOSIGNAL,
            None,
        ) {
            Ok(_) => info!("handed over"),
            Err(error) => warn!(%error, "the newer agent went away during the hot restart"),
        }
        listeners()
            .map(|listener| listener.try_clone_to_owned())
            .collect::<Result<_, _>>()
            .unwrap_or_default()
    }
}

/// Asks the agent that listens on `socket` for the pod's lock and listeners.
#[expect(unsafe_code, reason = "the kernel hands over bare descriptors")]
fn request_claim(socket: &Path, agent: HotRestartCandidate) -> Result<(File, ListenerFds)> {
    let mut stream = std::os::unix::net::UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all([VERSION, agent.started, agent.network].map(u64::to_be_bytes).as_flattened())?;

    let (mut byte, mut control) = ([0], nix::cmsg_space!([RawFd; 32]));
    let mut payload = [IoSliceMut::new(&mut byte)];
    let answer =
        recvmsg::<()>(stream.as_raw_fd(), &mut payload, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let Some(ControlMessageOwned::ScmRights(descriptors)) = answer.cmsgs()?.next() else {
        anyhow::bail!("it declined");
    };
    // SAFETY: `recvmsg` has just installed these, and nothing else knows of them.
    let descriptors: Vec<_> =
        descriptors.into_iter().map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }).collect();
    let mut descriptors = descriptors.into_iter();
    let lock = descriptors.next().context("it sent no lock")?.into();
    Ok((lock, descriptors.collect()))
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const SERVING: HotRestartCandidate = HotRestartCandidate { started: 2000, network: 7 };

    /// Locks the lock file of `state_dir`, and writes `numbers` into it.
    fn lock_with(state_dir: &TempDir, numbers: &[u64]) -> File {
        let mut lock = File::create(state_dir.path().join(LOCK_FILE)).unwrap();
        lock.lock().unwrap();
        numbers.iter().for_each(|number| lock.write_all(&number.to_be_bytes()).unwrap());
        lock
    }

    #[test]
    fn a_pod_has_a_holder_only_while_its_file_is_locked() {
        let state_dir = TempDir::new().unwrap();
        assert!(holder(state_dir.path()).is_none());

        let lock = lock_with(&state_dir, &[2000, 2000, 41, 7]);
        let LockHolder { started, thread } = holder(state_dir.path()).unwrap();
        assert_eq!((started, thread.map(|it| (it.id, it.network))), (2000, Some((41, 7))));

        lock.unlock().unwrap();
        assert!(holder(state_dir.path()).is_none());
    }

    #[test]
    fn the_thread_of_an_earlier_holder_is_ignored() {
        let state_dir = TempDir::new().unwrap();
        let _lock = lock_with(&state_dir, &[3000, 2000, 41, 7]);
        let LockHolder { started, thread } = holder(state_dir.path()).unwrap();
        assert_eq!((started, thread.is_some()), (3000, false));
    }

    #[test]
    fn only_a_newer_agent_in_the_same_namespace_may_take_a_pod() {
        assert!(SERVING.yields_to([VERSION, 2001, 7]));
        for request in [[VERSION, 2000, 7], [VERSION, 1999, 7], [VERSION, 2001, 8], [VERSION + 1, 2001, 7]] {
            assert!(!SERVING.yields_to(request), "{request:?}");
        }
    }
}
