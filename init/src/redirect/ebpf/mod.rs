//! The eBPF backend: programs on the pod's cgroup, which owns them from then on.
//!
//! Without `CAP_SYS_ADMIN` the kernel tells only the ids of a cgroup's programs. So the ids are
//! written to the state directory before anything is attached, and a rerun recognises them there.

mod netns;
mod programs;
mod syscall;

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ctrlmesh_ebpf::NO_UID;
use ctrlmesh_pod::installation::AGENT_UID;
use ctrlmesh_pod::intercept::Redirects;
use serde::{Deserialize, Serialize};

use self::programs::LoadedPrograms;
use self::syscall::CgroupHook;
use super::targets::{AddressSet, RedirectTargets};
use super::undo::or_undo;
use crate::PodCgroup;
use crate::capability::{self, BPF, NET_ADMIN, SYS_ADMIN};
use crate::file::unless_missing;
use crate::state::LockedStateDir;

const RECORD_FILE: &str = "ebpf.json";
const RECORD_VERSION: u32 = 1;

/// Every set of programs that may be attached. A pod has several once its sandbox has been recreated:
/// the cgroup stays, the network namespace is new, and the old set matches nothing.
#[derive(Serialize, Deserialize)]
struct AttachmentRecord {
    version: u32,
    /// The node's boot id, since program ids and namespace cookies start again at each boot.
    boot: String,
    attachments: Vec<AttachedPrograms>,
}

/// One set of programs, with the cgroup that it was attached to and what it redirects.
#[derive(Serialize, Deserialize)]
struct AttachedPrograms {
    cgroup: PathBuf,
    netns: u64,
    addresses: AddressSet,
    #[serde(default, rename = "diversions", skip_serializing_if = "Redirects::is_empty")]
    redirects: Redirects,
    /// Program ids, in the order of [`CgroupHook::ALL`].
    programs: Vec<u32>,
}

pub fn apply(
    state: &LockedStateDir,
    cgroup: &PodCgroup,
    targets: &RedirectTargets<'_>,
    commit: impl FnOnce() -> Result<()>,
) -> Result<()> {
    capability::require(&[BPF, NET_ADMIN])?;
    // A node's agent is outside the cgroup, so it needs no exemption.
    let exempt_uid = if matches!(cgroup, PodCgroup::Foreign(_)) { NO_UID } else { AGENT_UID };
    if let Some(port) = targets.redirects.webhook.filter(|_| exempt_uid == AGENT_UID) {
        ensure_open_to_all(port)?;
    }
    let cgroup = cgroup.locate()?;
    let netns = netns::cookie(&cgroup)?;
    let mut record = AttachmentRecord::load(state)?;
    for old in &record.attachments {
        if old.cgroup == cgroup && old.netns == netns && old.is_for(targets) && old.is_fully_attached()? {
            return commit();
        }
    }

    let handle = File::open(&cgroup).with_context(|| format!("cannot open {}", cgroup.display()))?;
    let mut programs = LoadedPrograms::load(netns, targets, exempt_uid)?;
    let (addresses, redirects) = (targets.apiserver.clone(), targets.redirects.clone());
    record.attachments.push(AttachedPrograms {
        cgroup,
        netns,
        addresses,
        redirects,
        programs: programs.ids()?,
    });
    state.write(RECORD_FILE, &record)?;
    let result = programs.attach(&handle).and_then(|()| commit());
    or_undo(result, || programs.detach(&handle))?;
    programs.relay_log();

    if let Err(error) = record.attachments.iter().rev().skip(1).try_for_each(AttachedPrograms::detach) {
        tracing::info!("superseded programs stay until the pod ends: {error:#}");
    }
    Ok(())
}

/// Fails unless any user may bind `port`: a sidecar has no capability, and must listen on the webhook's own port.
fn ensure_open_to_all(port: u16) -> Result<()> {
    let first = fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start").unwrap_or_default();
    ensure!(
        port >= first.trim().parse().unwrap_or(1024),
        "the agent may not listen on the webhook's port {port}; give the pod the sysctl \
         net.ipv4.ip_unprivileged_port_start=0, or use iptables"
    );
    Ok(())
}

pub fn is_in_place(state: &LockedStateDir) -> Result<bool> {
    for attachment in AttachmentRecord::load(state)?.attachments.iter().rev() {
        if attachment.is_fully_attached()? && attachment.netns == netns::cookie(&attachment.cgroup)? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn remove(state: &LockedStateDir) -> Result<()> {
    AttachmentRecord::load(state)?.attachments.iter().try_for_each(AttachedPrograms::detach)?;
    state.remove(RECORD_FILE)
}

impl AttachmentRecord {
    /// Reads the stored record, and leaves out the sets of which nothing is attached any more.
    fn load(state: &LockedStateDir) -> Result<Self> {
        const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
        let boot = fs::read_to_string(BOOT_ID).with_context(|| format!("cannot read {BOOT_ID}"))?;
        let mut record =
            Self { version: RECORD_VERSION, boot: boot.trim().to_owned(), attachments: Vec::new() };
        let stored =
            state.read::<Self>(RECORD_FILE, RECORD_VERSION)?.filter(|stored| stored.boot == record.boot);
        for attachment in stored.into_iter().flat_map(|stored| stored.attachments) {
            if !attachment.attached()?.is_empty() {
                record.attachments.push(attachment);
            }
        }
        Ok(record)
    }
}

impl AttachedPrograms {
    fn is_for(&self, targets: &RedirectTargets<'_>) -> bool {
        self.addresses == targets.apiserver && self.redirects == *targets.redirects
    }

    fn is_fully_attached(&self) -> Result<bool> {
        Ok(self.attached()?.len() == CgroupHook::needed(&self.redirects).len())
    }

    /// Returns the programs of this set that the cgroup still has.
    fn attached(&self) -> Result<Vec<(CgroupHook, u32)>> {
        let query = || {
            capability::require(&[NET_ADMIN])?;
            let mut attached = Vec::new();
            let Some(cgroup) = unless_missing(File::open(&self.cgroup))? else { return Ok(attached) };
            for (hook, &id) in CgroupHook::ALL.into_iter().zip(&self.programs) {
                if syscall::query(&cgroup, hook)?.contains(&id) {
                    attached.push((hook, id));
                }
            }
            anyhow::Ok(attached)
        };
        query().with_context(|| format!("cannot list the eBPF programs of {}", self.cgroup.display()))
    }

    fn detach(&self) -> Result<()> {
        let detach = || {
            // Only this capability turns a program's id back into a handle.
            capability::require(&[SYS_ADMIN])?;
            let cgroup = File::open(&self.cgroup)?;
            for (hook, id) in self.attached()?.into_iter().rev() {
                syscall::detach(&cgroup, hook, syscall::open_program(id)?.as_fd())?;
            }
            anyhow::Ok(())
        };
        detach().with_context(|| format!("cannot detach the eBPF programs from {}", self.cgroup.display()))
    }
}
