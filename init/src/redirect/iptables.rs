//! The iptables backend: a chain in the `nat` table of each address family, and a second for a webhook.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use ctrlmesh_pod::installation::{AGENT_UID, EGRESS_PORT, PROXY_PORT, RedirectBackend, WEBHOOK_PORT};
use ctrlmesh_pod::intercept::DNS_PORT;

use super::targets::RedirectTargets;
use super::undo::or_undo;
use crate::capability::{self, Capability, NET_ADMIN, NET_RAW};
use crate::probe;
use crate::state::LockedStateDir;

#[derive(Clone, Copy, PartialEq, Eq)]
enum IpFamily {
    V4,
    V6,
}

impl IpFamily {
    const ALL: [Self; 2] = [Self::V4, Self::V6];

    fn of(address: &SocketAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// Our chains, each with the built-in one that leads to it.
const CHAINS: [(&str, &str); 2] = [("CTRLMESH", "OUTPUT"), ("CTRLMESH_IN", "PREROUTING")];

/// Our part of one `nat` table: an entry for each of [`CHAINS`].
#[derive(Debug, Default, PartialEq, Eq)]
struct NatRules([NatChain; 2]);

#[derive(Debug, Default, PartialEq, Eq)]
struct NatChain {
    /// The chain's rules after `-A NAME`, as `iptables -S` prints them. `None` if the chain does not exist.
    rules: Option<Vec<String>>,
    /// How many rules jump to the chain.
    jumps: usize,
}

impl NatChain {
    fn of(rules: Vec<String>) -> Self {
        if rules.is_empty() { Self::default() } else { Self { rules: Some(rules), jumps: 1 } }
    }
}

impl NatRules {
    fn redirecting(targets: &RedirectTargets<'_>, family: IpFamily) -> Self {
        let (prefix, loopback) = if family == IpFamily::V4 { (32, "127.0.0.0/8") } else { (128, "::1/128") };
        let redirect =
            |port: u16, to: u16| format!("-p tcp -m tcp --dport {port} -j REDIRECT --to-ports {to}");
        let exact = (targets.apiserver.iter().map(|it| (it, PROXY_PORT)))
            .chain(targets.redirects.addresses.iter().map(|it| (it, EGRESS_PORT)))
            .filter(|(address, _)| IpFamily::of(address) == family)
            .map(|(address, to)| format!("-d {}/{prefix} {}", address.ip(), redirect(address.port(), to)));
        let anywhere = targets
            .redirects
            .ports
            .iter()
            .map(|port| format!("! -d {loopback} {}", redirect(*port, EGRESS_PORT)));
        let rest = targets.redirects.all_ports.then(|| {
            format!("! -d {loopback} -p tcp -m tcp ! --dport {DNS_PORT} -j REDIRECT --to-ports {EGRESS_PORT}")
        });
        let mut outbound: Vec<_> = exact.chain(anywhere).chain(rest).collect();
        if !outbound.is_empty() {
            let exempt = [AGENT_UID].into_iter().chain(targets.mesh_proxy_uid);
            outbound.splice(..0, exempt.map(|uid| format!("-m owner --uid-owner {uid} -j RETURN")));
        }
        let inbound = targets.redirects.webhook.map(|port| redirect(port, WEBHOOK_PORT));
        Self([NatChain::of(outbound), NatChain::of(Vec::from_iter(inbound))])
    }

    fn parse(listing: &str) -> Self {
        let lines = || listing.lines().map(str::trim);
        Self(CHAINS.map(|(name, from)| {
            let (declaration, start, jump) =
                (format!("-N {name}"), format!("-A {name} "), format!("-A {from} -j {name}"));
            let rules = lines().filter_map(|line| line.strip_prefix(&start)).map(str::to_owned).collect();
            NatChain {
                rules: lines().any(|line| line == declaration).then_some(rules),
                jumps: lines().filter(|line| *line == jump).count(),
            }
        }))
    }

    /// The `iptables-restore --noflush` input that turns these rules into `wanted`, in one transaction.
    fn script(&self, wanted: &Self) -> String {
        let changing =
            || CHAINS.iter().zip(self.0.iter().zip(&wanted.0)).filter(|(_, (now, wanted))| now != wanted);
        let mut lines = vec!["*nat".to_owned()];
        // Declaring a chain creates it, or empties it.
        lines.extend(changing().map(|((name, _), _)| format!(":{name} - [0:0]")));
        for ((name, from), (now, wanted)) in changing() {
            lines.extend(wanted.rules.iter().flatten().map(|rule| format!("-A {name} {rule}")));
            // The jump goes first, ahead of a service mesh that redirects everything.
            lines.extend((now.jumps..wanted.jumps).map(|_| format!("-I {from} 1 -j {name}")));
            lines.extend((wanted.jumps..now.jumps).map(|_| format!("-D {from} -j {name}")));
            lines.extend(wanted.rules.is_none().then(|| format!("-X {name}")));
        }
        lines.join("\n") + "\nCOMMIT\n"
    }
}

fn is_used(targets: &RedirectTargets<'_>, family: IpFamily) -> bool {
    let outside_addresses = probe::outside_addresses(1).filter(|_| !targets.redirects.is_empty());
    let mut addresses =
        targets.apiserver.iter().chain(&targets.redirects.addresses).copied().chain(outside_addresses);
    addresses.any(|address| IpFamily::of(&address) == family)
}

/// One of the two implementations of the iptables commands.
pub struct Iptables {
    suffix: &'static str,
    needs: &'static [Capability],
    lock_file: PathBuf,
}

impl Iptables {
    /// Returns the commands behind `backend`, or `None` for eBPF.
    pub fn of(backend: RedirectBackend, state: &LockedStateDir) -> Option<Self> {
        let (suffix, needs): (_, &[_]) = match backend {
            RedirectBackend::Ebpf => return None,
            RedirectBackend::IptablesNft => ("nft", &[NET_ADMIN]),
            RedirectBackend::IptablesLegacy => ("legacy", &[NET_ADMIN, NET_RAW]),
        };
        // The usual lock is in /run, which a container's read-only root file system would deny.
        Some(Self { suffix, needs, lock_file: state.path_of("xtables.lock") })
    }

    pub fn apply(&self, targets: &RedirectTargets<'_>, commit: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut changed = Vec::new();
        let result = IpFamily::ALL.into_iter().try_for_each(|family| {
            let wanted = NatRules::redirecting(targets, family);
            let current = match self.list(family) {
                // A family that the pod does not use need not work.
                Err(_) if !is_used(targets, family) => return Ok(()),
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
        Ok(self.list_working()?.iter().any(|(_, rules)| rules.0.iter().any(|it| it.jumps > 0)))
    }

    pub fn remove(&self) -> Result<()> {
        self.list_working()?
            .iter()
            .try_for_each(|(family, rules)| self.change(*family, rules, &NatRules::default()))
    }

    /// The rules of each family that this kernel supports, which must be at least one.
    fn list_working(&self) -> Result<Vec<(IpFamily, NatRules)>> {
        match IpFamily::ALL.map(|family| self.list(family).map(|rules| (family, rules))) {
            [Err(error), Err(_)] => Err(error),
            listings => Ok(listings.into_iter().flatten().collect()),
        }
    }

    fn list(&self, family: IpFamily) -> Result<NatRules> {
        Ok(NatRules::parse(&self.run(family, "", &["-t", "nat", "-S"], "")?))
    }

    fn change(&self, family: IpFamily, current: &NatRules, wanted: &NatRules) -> Result<()> {
        if current != wanted {
            self.run(family, "-restore", &["--noflush"], &current.script(wanted))?;
        }
        Ok(())
    }

    fn run(&self, family: IpFamily, tool: &str, arguments: &[&str], input: &str) -> Result<String> {
        capability::require(self.needs)?;
        let stem = if family == IpFamily::V4 { "iptables" } else { "ip6tables" };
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
