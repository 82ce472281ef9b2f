//! Runs programs and makes sockets inside a pod, through `pod-exec`.

use std::ffi::{OsStr, OsString};
use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

/// What a process needs to be one of a pod's containers.
#[derive(Clone)]
pub(crate) struct PodContainer {
    pub network: PathBuf,
    pub cgroup: PathBuf,
    /// Read-only bind mounts, each a source and a target.
    pub mounts: Vec<(PathBuf, String)>,
    /// With `None`, the process runs as root, with every capability.
    pub uid: Option<u32>,
    pub environment: Vec<(String, OsString)>,
}

impl PodContainer {
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.pod_exec();
        command.args(["run", "--"]).arg(program);
        command
    }

    pub async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = std::net::TcpStream::from(self.socket("connect", address).await?);
        socket.set_nonblocking(true)?;
        TcpStream::from_std(socket)
    }

    pub async fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let socket = std::net::TcpListener::from(self.socket("listen", address).await?);
        socket.set_nonblocking(true)?;
        TcpListener::from_std(socket)
    }

    async fn socket(&self, action: &str, address: SocketAddr) -> io::Result<OwnedFd> {
        let (ours, theirs) = UnixStream::pair()?;
        let output =
            self.pod_exec().arg(action).arg(address.to_string()).stdin(OwnedFd::from(theirs)).output();
        let output = output.await?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
        }
        receive_socket(&ours)
    }

    fn pod_exec(&self) -> Command {
        let mut command = Command::new("pod-exec");
        command.env_clear().envs(self.environment.clone()).current_dir("/");
        command.stdin(Stdio::null()).kill_on_drop(true);
        command.arg("--network").arg(&self.network).arg("--cgroup").arg(&self.cgroup);
        for (source, target) in &self.mounts {
            command.arg("--mount").arg(source).arg(target);
        }
        command.args(self.uid.map(|uid| format!("--uid={uid}")));
        command
    }
}

#[expect(unsafe_code, reason = "the kernel hands over a bare descriptor")]
fn receive_socket(channel: &UnixStream) -> io::Result<OwnedFd> {
    let (mut errno, mut control) = ([0; 4], nix::cmsg_space!(RawFd));
    let mut payload = [IoSliceMut::new(&mut errno)];
    let message =
        recvmsg::<()>(channel.as_raw_fd(), &mut payload, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    if let Some(ControlMessageOwned::ScmRights(sockets)) = message.cmsgs()?.next()
        && let [socket] = sockets[..]
    {
        // SAFETY: `recvmsg` has just installed this descriptor, and nothing else knows of it.
        return Ok(unsafe { OwnedFd::from_raw_fd(socket) });
    }
    Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)))
}
