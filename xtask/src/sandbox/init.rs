//! Pid 1 of the sandbox: sets up the namespaces and their files, runs the command and reaps orphans.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::{WaitStatus, wait};

use super::args::SandboxArgs;
use super::supervise::{FailedExit, watched_signals};

/// `tests/src/sandbox.rs` names the same paths.
const ROOT: &str = "/run/ctrlmesh-sandbox";

pub fn run(args: &SandboxArgs, cgroup: &Path) -> Result<()> {
    set_pdeathsig(Signal::SIGKILL)?;
    watched_signals().thread_unblock()?;
    umask(Mode::from_bits_truncate(0o022));
    // The host's /proc is still mounted, and knows us by the number that `nsenter` needs.
    let host_pid = fs::read_link("/proc/self")?;
    isolate(cgroup).context("cannot make the sandbox's namespaces")?;
    mount_files(args)?;

    let root = Path::new(ROOT);
    let (program, arguments) = args.command.split_first().context("no command")?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir(root).env_clear();
    for [name, value] in args.env.as_chunks().0 {
        if name == "PATH" {
            command.env(name, [root.join("bin").as_os_str(), value].join(":".as_ref()));
        } else {
            command.env(name, value);
        }
    }
    command
        .env("HOME", root.join("tmp"))
        .env("TMPDIR", root.join("tmp"))
        .env("CTRLMESH_SANDBOX_PID", host_pid);
    reap_until(command.spawn().with_context(|| format!("cannot run {}", program.display()))?.id())
}

fn isolate(cgroup: &Path) -> Result<()> {
    fs::write(cgroup.join("cgroup.procs"), "0")?;
    let namespaces = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWCGROUP;
    unshare(namespaces | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS)?;
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
    for (kind, target, options) in [
        ("proc", "/proc", None),
        ("sysfs", "/sys", None),
        ("cgroup2", "/sys/fs/cgroup", None),
        ("tmpfs", "/run", Some("mode=755")),
    ] {
        mount(Some(kind), target, Some(kind), MsFlags::empty(), options)
            .with_context(|| format!("cannot mount {target}"))?;
    }
    Ok(())
}

/// Puts what pods need where their uids can reach it, even if the originals are under a private home.
fn mount_files(args: &SandboxArgs) -> Result<()> {
    let root = Path::new(ROOT);
    for dir in ["bin", "cache", "checkout", "tmp"] {
        fs::create_dir_all(root.join(dir))?;
    }
    fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777))?;
    bind_read_only(&args.checkout, &root.join("checkout"))?;
    bind_read_only(&args.cache, &root.join("cache"))?;
    for program in &args.programs {
        let target = root.join("bin").join(program.file_name().context("a program has no name")?);
        install(program, &target)
            .with_context(|| format!("cannot put {} in the sandbox", program.display()))?;
    }
    Ok(())
}

fn install(program: &Path, target: &Path) -> Result<()> {
    if fs::metadata(program)?.permissions().mode() & 0o005 == 0o005 {
        File::create(target)?;
        return bind_read_only(program, target);
    }
    fs::copy(program, target)?;
    Ok(fs::set_permissions(target, Permissions::from_mode(0o755))?)
}

fn bind_read_only(source: &Path, target: &Path) -> Result<()> {
    [MsFlags::empty(), MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY]
        .into_iter()
        .try_for_each(|flags| {
            mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | flags, None::<&str>)
        })
        .with_context(|| format!("cannot mount {} in the sandbox", source.display()))
}

fn reap_until(command: u32) -> Result<()> {
    loop {
        match wait()? {
            status if status.pid().map(i32::from) != command.try_into().ok() => {}
            WaitStatus::Exited(_, 0) => return Ok(()),
            WaitStatus::Exited(_, code) => return Err(FailedExit(code.try_into()?).into()),
            WaitStatus::Signaled(_, signal, _) => return Err(FailedExit::by_signal(signal as i32).into()),
            _ => {}
        }
    }
}
