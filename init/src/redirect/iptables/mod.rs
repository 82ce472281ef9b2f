//! The iptables backend: a chain in the `nat` table of each address family, and a second for a webhook.
//!
//! A service mesh's proxy is exempt from them, so a connection that the mesh's rules took first would go ungoverned.
//! Those rules may be written after ours, and of two `nat` tables the kernel asks the newer first. So beside a mesh our
//! chains go into both kinds of iptables, and a chain in the `filter` table rejects whatever gets past them.

mod rules;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use ctrlmesh_pod::installation::RedirectBackend;

use self::rules::{IpFamily, Table, TableRules};
use super::targets::RedirectTargets;
use super::undo::or_undo;
use crate::capability::{self, Capability, NET_ADMIN, NET_RAW};
use crate::probe;
use crate::state::LockedStateDir;

fn is_used(targets: &RedirectTargets<'_>, family: IpFamily) -> bool {
    let outside_addresses = probe::outside_addresses(1).filter(|_| !targets.redirects.is_empty());
    let mut addresses =
        targets.apiserver.iter().chain(&targets.redirects.addresses).copied().chain(outside_addresses);
    addresses.any(|address| IpFamily::of(&address) == family)
}

/// One of the two kinds of the iptables commands.
pub struct Iptables {
    is_legacy: bool,
    lock_file: PathBuf,
}

impl Iptables {
    /// Returns the commands behind `backend`, or `None` for eBPF.
    pub fn of(backend: RedirectBackend, state: &LockedStateDir) -> Option<Self> {
        // The usual lock is in /run, which a container's read-only root file system would deny.
        (backend != RedirectBackend::Ebpf).then(|| Self {
            is_legacy: backend == RedirectBackend::IptablesLegacy,
            lock_file: state.path_of("xtables.lock"),
        })
    }

    pub fn apply(&self, targets: &RedirectTargets<'_>, commit: impl FnOnce() -> Result<()>) -> Result<()> {
        if targets.mesh_proxy_uid.is_none() {
            return self.apply_to(Table::Nat, targets, commit);
        }
        let other_kind = Self { is_legacy: !self.is_legacy, lock_file: self.lock_file.clone() };
        let commit = || {
            // An earlier install's copy may take the probes, so it must be up to date for them.
            if other_kind.is_in_place().unwrap_or(false) {
                return other_kind.apply_to(Table::Nat, targets, commit);
            }
            // A new one comes after them, so that they try the recorded kind.
            commit()?;
            if let Err(error) = other_kind.apply_to(Table::Nat, targets, || Ok(())) {
                tracing::warn!(
                    "if the service mesh uses the other kind of iptables, connections will be refused: {error:#}"
                );
            }
            Ok(())
        };
        self.apply_to(Table::Nat, targets, || self.apply_to(Table::Filter, targets, commit))
    }

    /// Writes our chains of `table`, and puts back the earlier ones unless `commit` succeeds.
    fn apply_to(
        &self,
        table: Table,
        targets: &RedirectTargets<'_>,
        commit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut changed = Vec::new();
        let result = IpFamily::ALL.into_iter().try_for_each(|family| {
            let wanted = TableRules::wanted(targets, table, family);
            let current = match self.list(table, family) {
                // A family that the pod does not use need not work.
                Err(_) if !is_used(targets, family) => return Ok(()),
                current => current?,
            };
            self.change(table, family, &current, &wanted)?;
            changed.push((family, wanted, current));
            Ok(())
        });
        or_undo(result.and_then(|()| commit()), || {
            changed.iter().try_for_each(|(family, now, before)| self.change(table, *family, now, before))
        })
    }

    pub fn is_in_place(&self) -> Result<bool> {
        Ok(self.list_working(Table::Nat)?.iter().any(|(_, rules)| rules.are_in_use()))
    }

    pub fn remove(&self) -> Result<()> {
        // A kernel may lack the filter table, and then has nothing of ours in it.
        let filter = self.list_working(Table::Filter).unwrap_or_default();
        for (table, listings) in [(Table::Filter, filter), (Table::Nat, self.list_working(Table::Nat)?)] {
            for (family, rules) in listings {
                self.change(table, family, &rules, &TableRules::default())?;
            }
        }
        Ok(())
    }

    /// The rules of each family that this kernel supports, which must be at least one.
    fn list_working(&self, table: Table) -> Result<Vec<(IpFamily, TableRules)>> {
        match IpFamily::ALL.map(|family| self.list(table, family).map(|rules| (family, rules))) {
            [Err(error), Err(_)] => Err(error),
            listings => Ok(listings.into_iter().flatten().collect()),
        }
    }

    fn list(&self, table: Table, family: IpFamily) -> Result<TableRules> {
        Ok(TableRules::parse(&self.run(family, "", &["-t", table.name(), "-S"], "")?))
    }

    fn change(
        &self,
        table: Table,
        family: IpFamily,
        current: &TableRules,
        wanted: &TableRules,
    ) -> Result<()> {
        if current != wanted {
            self.run(family, "-restore", &["--noflush"], &current.script(table, wanted))?;
        }
        Ok(())
    }

    fn run(&self, family: IpFamily, tool: &str, arguments: &[&str], input: &str) -> Result<String> {
        let (kind, needs): (_, &[Capability]) =
            if self.is_legacy { ("legacy", &[NET_ADMIN, NET_RAW]) } else { ("nft", &[NET_ADMIN]) };
        capability::require(needs)?;
        let stem = if family == IpFamily::V4 { "iptables" } else { "ip6tables" };
        let program = format!("{stem}-{kind}{tool}");
        let mut child = Command::new(&program)
            .args(arguments)
            .env("XTABLES_LOCKFILE", &self.lock_file)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {program} (is it on PATH?)"))?;
        // If the program quits before it has read this, its own complaint is the one to report.
        let written = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes())).transpose();
        let output = child.wait_with_output()?;
        ensure!(
            output.status.success(),
            "{program} failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        written.with_context(|| format!("cannot write to {program}"))?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
