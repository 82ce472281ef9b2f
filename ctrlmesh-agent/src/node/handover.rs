//! Which agent serves a pod, and how it passes to a newer one.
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
use ctrlmesh_pod::installation::{ADMIN_PORT, Installation};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use nix::unistd::gettid;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::sandbox::Thread;
use crate::inbound::listen::{self, Doors, Listeners};

/// Holds its holder's [`Claimant::started`], in 8 bytes, big-endian. Then come that again, and its [`Thread`]'s two
/// numbers. A release that writes only the first leaves the others stale, which the repeat shows.
const LOCK_FILE: &str = "agent.lock";
const SOCKET_FILE: &str = "agent.sock";
/// A request is this, then a [`Claimant`]'s two numbers, each in 8 bytes, big-endian. The answer is one byte, with the
/// lock and then the listeners attached. Agents of different releases speak this, so it cannot change.
const VERSION: u64 = 1;
const TIMEOUT: Duration = Duration::from_secs(15);

/// An agent that would serve a pod.
#[derive(Clone, Copy)]
pub struct Claimant {
    pub started: u64,
    /// The network namespace that it takes for the pod's. Listeners in another would be of no use to it.
    pub network: u64,
}

/// The agent that serves a pod.
pub struct Holder {
    pub started: u64,
    pub thread: Option<Thread>,
}

/// A pod's listening sockets, while this agent accepts on none of them.
pub type Ports = Vec<OwnedFd>;

/// The right to serve a pod, and its ports.
pub struct Claim {
    pub doors: Doors,
    pub admin: Listeners,
    holder: Claimant,
    requests: UnixListener,
    lock: File,
}

/// Who serves the pod of `state`, if anyone does.
pub fn holder(state: &Path) -> Option<Holder> {
    let (lock, mut record) = (File::open(state.join(LOCK_FILE)).ok()?, [[0; 8]; 4]);
    lock.try_lock_shared().err()?;
    lock.read_at(record.as_flattened_mut(), 0).ok().filter(|&length| length >= 8)?;
    let [started, repeat, id, network] = record.map(u64::from_be_bytes);
    let thread = id.try_into().ok().filter(|_| repeat == started).map(|id| Thread { id, network });
    Some(Holder { started, thread })
}

impl Claim {
    /// Takes a pod that nobody serves, or blocks until an older agent has given it up. `kept` is what
    /// [`Self::hand_to`] left.
    pub fn take(state: &Path, holder: Claimant, kept: Ports, installation: &Installation) -> Result<Self> {
        let (path, socket) = (state.join(LOCK_FILE), state.join(SOCKET_FILE));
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
                ask(&socket, holder).context("another agent has it, and did not hand it over")?
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(failed),
        };
        let record =
            [holder.started, holder.started, gettid().as_raw().unsigned_abs().into(), holder.network];
        lock.write_all_at(record.map(u64::to_be_bytes).as_flattened(), 0).with_context(failed)?;
        let inherited = ports.into_iter().map(|port| TcpListener::from_std(port.into()).map(Arc::new));
        let inherited: Listeners = inherited.collect::<Result<_, _>>()?;
        // An earlier holder's. If it is in the way, the bind says so.
        let _ = fs::remove_file(&socket);
        let requests =
            UnixListener::bind(&socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
        let doors = Doors::open(installation, &inherited)?;
        Ok(Self {
            doors,
            admin: listen::inherit(&inherited, ADMIN_PORT, listen::on_loopback)?,
            holder,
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
            if let Ok(Ok([VERSION, started, network])) = timeout(TIMEOUT, request).await
                && started > self.holder.started
                && network == self.holder.network
            {
                return stream;
            }
        }
    }

    /// Whether or not `successor` lives to take the claim, the ports stay open for as long as the result is kept.
    pub fn hand_to(self, successor: &UnixStream) -> Ports {
        let listeners = || self.doors.all().chain(&self.admin).map(AsFd::as_fd);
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
            Err(error) => warn!(%error, "the newer agent went away during the handover"),
        }
        listeners()
            .map(|listener| listener.try_clone_to_owned())
            .collect::<Result<_, _>>()
            .unwrap_or_default()
    }
}

#[expect(unsafe_code, reason = "the kernel hands over bare descriptors")]
fn ask(socket: &Path, claimant: Claimant) -> Result<(File, Ports)> {
    let mut stream = std::os::unix::net::UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all([VERSION, claimant.started, claimant.network].map(u64::to_be_bytes).as_flattened())?;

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
