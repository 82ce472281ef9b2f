//! The harness's container runtime: enters a stand-in pod, then runs a program or makes a socket there.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl::set_no_new_privs;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};

#[derive(Parser)]
struct Options {
    /// The network namespace to enter
    #[arg(long)]
    network: PathBuf,
    /// The cgroup to join
    #[arg(long)]
    cgroup: Option<PathBuf>,
    /// A file or directory to mount read-only, in a mount namespace of our own
    #[arg(long, num_args = 2, value_names = ["SOURCE", "TARGET"])]
    mount: Vec<PathBuf>,
    /// The uid and gid to become, with no capability
    #[arg(long)]
    uid: Option<u32>,
    #[command(subcommand)]
    action: PodAction,
}

#[derive(Subcommand)]
enum PodAction {
    /// Become a program
    Run { program: OsString, arguments: Vec<OsString> },
    /// Connect, and pass the socket back over standard input
    Connect { address: SocketAddr },
    /// Listen, and pass the socket back over standard input
    Listen { address: SocketAddr },
}

fn main() -> Result<()> {
    let options = Options::parse();
    enter(&options)?;
    match options.action {
        PodAction::Run { program, arguments } => Err(Command::new(&program).args(arguments).exec())
            .with_context(|| format!("cannot run {}", program.display())),
        PodAction::Connect { address } => pass_back(TcpStream::connect(address).map(OwnedFd::from)),
        PodAction::Listen { address } => pass_back(TcpListener::bind(address).map(OwnedFd::from)),
    }
}

fn enter(options: &Options) -> Result<()> {
    if let Some(cgroup) = &options.cgroup {
        fs::write(cgroup.join("cgroup.procs"), "0").context("cannot join the pod's cgroup")?;
    }
    setns(File::open(&options.network)?, CloneFlags::CLONE_NEWNET)
        .context("cannot enter the pod's network")?;
    unshare(CloneFlags::CLONE_NEWNS)?;
    for [source, target] in options.mount.as_chunks().0 {
        let bind = |flags| mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | flags, None::<&str>);
        if source.is_dir() {
            fs::create_dir_all(target)?;
        }
        bind(MsFlags::empty())
            .and_then(|()| bind(MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY))
            .with_context(|| format!("cannot mount {}", target.display()))?;
    }
    if let Some(id) = options.uid {
        setgroups(&[])?;
        setgid(Gid::from_raw(id))?;
        setuid(Uid::from_raw(id))?;
        set_no_new_privs()?;
    }
    Ok(())
}

/// Sends an errno, and with 0 the socket. It keeps this process's cgroup, network namespace and owner.
fn pass_back(socket: io::Result<OwnedFd>) -> Result<()> {
    let (errno, sockets) = match &socket {
        Ok(socket) => (0, vec![socket.as_raw_fd()]),
        Err(error) => (error.raw_os_error().with_context(|| error.to_string())?, vec![]),
    };
    let (errno, rights) = (errno.to_ne_bytes(), [ControlMessage::ScmRights(&sockets)]);
    sendmsg::<()>(io::stdin().as_raw_fd(), &[IoSlice::new(&errno)], &rights, MsgFlags::empty(), None)?;
    Ok(())
}
