//! The iptables backend: one chain in the `nat` table of each address family.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use ctrlmesh_api::installation::{AGENT_UID, Backend, PROXY_PORT};

use super::{Addresses, or_undo};
use crate::capability::{self, Capability, NET_ADMIN, NET_RAW};
use crate::state::StateDir;

const CHAIN: &str = "CTRLMESH";
const JUMP: &str = "-A OUTPUT -j CTRLMESH";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    V4,
    V6,
}

impl Family {
    const ALL: [Self; 2] = [Self::V4, Self::V6];

    fn of(address: &SocketAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// Our part of one `nat` table.
#[derive(Debug, Default, PartialEq, Eq)]
struct Rules {
    /// The chain's rules, as `iptables -S` prints them, if the chain exists.
    chain: Option<Vec<String>>,
    /// How many rules of `OUTPUT` lead to the chain.
    jumps: usize,
}

impl Rules {
    fn redirecting(addresses: &Addresses, family: Family) -> Self {
        let prefix = if family == Family::V4 { 32 } else { 128 };
        let mut chain = vec![format!("-A {CHAIN} -m owner --uid-owner {AGENT_UID} -j RETURN")];
        chain.extend(addresses.iter().filter(|address| Family::of(address) == family).map(|address| {
            let (ip, port) = (address.ip(), address.port());
            format!(
                "-A {CHAIN} -d {ip}/{prefix} -p tcp -m tcp --dport {port} -j REDIRECT --to-ports {PROXY_PORT}"
            )
        }));
        if chain.len() == 1 { Self::default() } else { Self { chain: Some(chain), jumps: 1 } }
    }

    fn parse(listing: &str) -> Self {
        let lines = || listing.lines().map(str::trim);
        let (declaration, rule) = (format!("-N {CHAIN}"), format!("-A {CHAIN} "));
        let chain = lines().filter(|line| line.starts_with(&rule)).map(str::to_owned).collect();
        Self {
            chain: lines().any(|line| line == declaration).then_some(chain),
            jumps: lines().filter(|line| *line == JUMP).count(),
        }
    }

    /// The `iptables-restore --noflush` input that turns these rules into `wanted`, in one transaction.
    fn script(&self, wanted: &Self) -> String {
        // Declaring the chain creates it, or empties it.
        let mut lines = vec!["*nat".to_owned(), format!(":{CHAIN} - [0:0]")];
        lines.extend(wanted.chain.iter().flatten().cloned());
        // First in OUTPUT, ahead of a service mesh that redirects everything.
        lines.extend((self.jumps..wanted.jumps).map(|_| format!("-I OUTPUT 1 -j {CHAIN}")));
        lines.extend((wanted.jumps..self.jumps).map(|_| format!("-D OUTPUT -j {CHAIN}")));
        lines.extend(wanted.chain.is_none().then(|| format!("-X {CHAIN}")));
        lines.join("\n") + "\nCOMMIT\n"
    }
}

/// One of the two implementations of the iptables commands.
pub struct Iptables {
    suffix: &'static str,
    needs: &'static [Capability],
    lock_file: PathBuf,
}

impl Iptables {
    /// The commands behind `backend`, unless that is eBPF.
    pub fn of(backend: Backend, state: &StateDir) -> Option<Self> {
        let (suffix, needs): (_, &[_]) = match backend {
            Backend::Ebpf => return None,
            Backend::IptablesNft => ("nft", &[NET_ADMIN]),
            Backend::IptablesLegacy => ("legacy", &[NET_ADMIN, NET_RAW]),
        };
        // The usual lock is in /run, which a container's read-only root file system would deny.
        Some(Self { suffix, needs, lock_file: state.path_of("xtables.lock") })
    }

    pub fn apply(&self, addresses: &Addresses, commit: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut changed = Vec::new();
        let result = Family::ALL.into_iter().try_for_each(|family| {
            let wanted = Rules::redirecting(addresses, family);
            let current = match self.list(family) {
                // A family that the pod does not use need not work.
                Err(_) if wanted.chain.is_none() => return Ok(()),
                current => current?,
            };
            self.change(family, &current, &wanted)?;
            changed.push((family, wanted, current));
            Ok(())
        });
        or_undo(result.and_then(|()| commit()), || {
            changed.iter().try_for_each(|(family, now, before)| self.change(*family, now, before))
        })
    }

    pub fn is_in_place(&self) -> Result<bool> {
        Ok(self.list_working()?.iter().any(|(_, rules)| rules.jumps > 0))
    }

    pub fn remove(&self) -> Result<()> {
        self.list_working()?
            .iter()
            .try_for_each(|(family, rules)| self.change(*family, rules, &Rules::default()))
    }

    /// The rules of each family that this kernel supports, which must be at least one.
    fn list_working(&self) -> Result<Vec<(Family, Rules)>> {
        match Family::ALL.map(|family| self.list(family).map(|rules| (family, rules))) {
            [Err(error), Err(_)] => Err(error),
            listings => Ok(listings.into_iter().flatten().collect()),
        }
    }

    fn list(&self, family: Family) -> Result<Rules> {
        Ok(Rules::parse(&self.run(family, "", &["-t", "nat", "-S"], "")?))
    }

    fn change(&self, family: Family, current: &Rules, wanted: &Rules) -> Result<()> {
        if current != wanted {
            self.run(family, "-restore", &["--noflush"], &current.script(wanted))?;
        }
        Ok(())
    }

    fn run(&self, family: Family, tool: &str, arguments: &[&str], input: &str) -> Result<String> {
        capability::require(self.needs)?;
        let stem = if family == Family::V4 { "iptables" } else { "ip6tables" };
        let program = format!("{stem}-{}{tool}", self.suffix);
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
