//! Which agent serves a pod, and how it passes to a newer one.
//!
//! Only the holder of the lock in the pod's state directory listens for the pod and charges its breakers. A newer
//! agent asks on the Unix socket beside it, and is sent the open lock and the listening sockets themselves. So the
//! lock is never free, and the ports never close.

use std::fs::{self, File, TryLockError};
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ctrlmesh_api::installation::{ADMIN_PORT, PROXY_PORT};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use crate::inbound::listen::{self, Listeners};

/// Holds its holder's [`Claimant::started`], in 8 bytes, big-endian.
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

/// The right to serve a pod, and its ports.
pub struct Claim {
    pub proxy: Listeners,
    pub admin: Listeners,
    holder: Claimant,
    requests: UnixListener,
    lock: File,
}

/// When the agent that serves the pod of `state` started, if one does.
pub fn holder(state: &Path) -> Option<u64> {
    let (lock, mut started) = (File::open(state.join(LOCK_FILE)).ok()?, [0; 8]);
    lock.try_lock_shared().err()?;
    lock.read_exact_at(&mut started, 0).ok().map(|()| u64::from_be_bytes(started))
}

impl Claim {
    /// Takes a pod that nobody serves, or blocks until an older agent has given it up.
    pub fn take(state: &Path, holder: Claimant) -> Result<Self> {
        let (path, socket) = (state.join(LOCK_FILE), state.join(SOCKET_FILE));
        let failed = || format!("cannot lock {}", path.display());
        let lock = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path)
            .with_context(failed)?;
        let (lock, inherited) = match lock.try_lock() {
            Ok(()) => (lock, Vec::new()),
            Err(TryLockError::WouldBlock) => {
                ask(&socket, holder).context("another agent has it, and did not hand it over")?
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(failed),
        };
        lock.write_all_at(&holder.started.to_be_bytes(), 0).with_context(failed)?;
        let on = |port| {
            let has_port =
                |it: &&Arc<TcpListener>| it.local_addr().is_ok_and(|address| address.port() == port);
            let kept: Listeners = inherited.iter().filter(has_port).cloned().collect();
            if kept.is_empty() { listen::on_loopback(port) } else { Ok(kept) }
        };
        // An earlier holder's. If it is in the way, the bind says so.
        let _ = fs::remove_file(&socket);
        let requests =
            UnixListener::bind(&socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
        Ok(Self { proxy: on(PROXY_PORT)?, admin: on(ADMIN_PORT)?, holder, requests, lock })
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

    pub fn hand_to(self, successor: &UnixStream) -> Result<()> {
        let listeners = self.proxy.iter().chain(&self.admin).map(AsRawFd::as_raw_fd);
        let descriptors: Vec<_> = [self.lock.as_raw_fd()].into_iter().chain(listeners).collect();
        let rights = [ControlMessage::ScmRights(&descriptors)];
        sendmsg::<()>(successor.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None)
            .context("the newer agent went away during the handover")?;
        Ok(())
    }
}

#[expect(unsafe_code, reason = "the kernel hands over bare descriptors")]
fn ask(socket: &Path, claimant: Claimant) -> Result<(File, Listeners)> {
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
    let listeners = descriptors.map(|listener| TcpListener::from_std(listener.into()).map(Arc::new));
    Ok((lock, listeners.collect::<Result<_, _>>()?))
}
