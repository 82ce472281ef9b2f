//! Our chains in one table: those that are wanted, those that are there, and the change between them.

use std::net::SocketAddr;

use ctrlmesh_pod::installation::{AGENT_UID, EGRESS_PORT, PROXY_PORT, WEBHOOK_PORT};
use ctrlmesh_pod::intercept::DNS_PORT;

use crate::redirect::targets::RedirectTargets;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IpFamily {
    V4,
    V6,
}

impl IpFamily {
    pub const ALL: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: &SocketAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    /// Redirects connections to the agent.
    Nat,
    /// Rejects those that another's NAT rule has taken first.
    Filter,
}

impl Table {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nat => "nat",
            Self::Filter => "filter",
        }
    }
}

/// Our chains, each with the built-in one that leads to it.
const CHAINS: [(&str, &str); 2] = [("CTRLMESH", "OUTPUT"), ("CTRLMESH_IN", "PREROUTING")];

/// Our part of one table: an entry for each of [`CHAINS`].
#[derive(Debug, Default, PartialEq, Eq)]
pub struct TableRules([Chain; 2]);

#[derive(Debug, Default, PartialEq, Eq)]
struct Chain {
    /// The chain's rules after `-A NAME`, as `iptables -S` prints them. `None` if the chain does not exist.
    rules: Option<Vec<String>>,
    /// How many rules jump to the chain.
    jumps: usize,
}

impl Chain {
    /// A chain of `rules` that come after `exceptions`. Without rules there is no chain.
    fn of(exceptions: impl IntoIterator<Item = String>, rules: Vec<String>) -> Self {
        if rules.is_empty() {
            return Self::default();
        }
        let exceptions = exceptions.into_iter().map(|it| format!("{it} -j RETURN"));
        Self { rules: Some(exceptions.chain(rules).collect()), jumps: 1 }
    }
}

impl TableRules {
    pub fn wanted(targets: &RedirectTargets<'_>, table: Table, family: IpFamily) -> Self {
        let exempt = [AGENT_UID].into_iter().chain(targets.mesh_proxy_uid);
        let exempt = exempt.map(|uid| format!("-m owner --uid-owner {uid}"));
        Self(match table {
            Table::Nat => {
                let inbound = targets.redirects.webhook.map(|port| redirect(port, WEBHOOK_PORT));
                [Chain::of(exempt, redirecting(targets, family)), Chain::of([], Vec::from_iter(inbound))]
            }
            Table::Filter => {
                let redirected =
                    [PROXY_PORT, EGRESS_PORT].map(|port| format!("-p tcp -m tcp --dport {port}"));
                [Chain::of(exempt.chain(redirected), rejecting(targets, family)), Chain::default()]
            }
        })
    }

    pub fn parse(listing: &str) -> Self {
        let lines = || listing.lines().map(str::trim);
        Self(CHAINS.map(|(name, from)| {
            let (declaration, start, jump) =
                (format!("-N {name}"), format!("-A {name} "), format!("-A {from} -j {name}"));
            let rules = lines().filter_map(|line| line.strip_prefix(&start)).map(str::to_owned).collect();
            Chain {
                rules: lines().any(|line| line == declaration).then_some(rules),
                jumps: lines().filter(|line| *line == jump).count(),
            }
        }))
    }

    pub fn are_in_use(&self) -> bool {
        self.0.iter().any(|it| it.jumps > 0)
    }

    /// The `iptables-restore --noflush` input that turns these rules of `table` into `wanted`, in one transaction.
    pub fn script(&self, table: Table, wanted: &Self) -> String {
        let changing =
            || CHAINS.iter().zip(self.0.iter().zip(&wanted.0)).filter(|(_, (now, wanted))| now != wanted);
        let mut lines = vec![format!("*{}", table.name())];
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

/// Each single address of `family` that is redirected, with the agent's port for it.
fn addresses<'a>(
    targets: &'a RedirectTargets<'_>,
    family: IpFamily,
) -> impl Iterator<Item = (&'a SocketAddr, u16)> {
    (targets.apiserver.iter().map(|it| (it, PROXY_PORT)))
        .chain(targets.redirects.addresses.iter().map(|it| (it, EGRESS_PORT)))
        .filter(move |(address, _)| IpFamily::of(address) == family)
}

fn redirect(port: u16, to: u16) -> String {
    format!("-p tcp -m tcp --dport {port} -j REDIRECT --to-ports {to}")
}

fn redirecting(targets: &RedirectTargets<'_>, family: IpFamily) -> Vec<String> {
    let (prefix, loopback) = if family == IpFamily::V4 { (32, "127.0.0.0/8") } else { (128, "::1/128") };
    let exact = addresses(targets, family)
        .map(|(address, to)| format!("-d {}/{prefix} {}", address.ip(), redirect(address.port(), to)));
    let ports = targets.redirects.ports.iter();
    let anywhere = ports.map(|port| format!("! -d {loopback} {}", redirect(*port, EGRESS_PORT)));
    let rest = targets.redirects.all_ports.then(|| {
        format!("! -d {loopback} -p tcp -m tcp ! --dport {DNS_PORT} -j REDIRECT --to-ports {EGRESS_PORT}")
    });
    exact.chain(anywhere).chain(rest).collect()
}

/// Matches what [`redirecting`] does. This table sees a packet after NAT, so conntrack must say what was dialled.
fn rejecting(targets: &RedirectTargets<'_>, family: IpFamily) -> Vec<String> {
    let loopback = if family == IpFamily::V4 { "127.0.0.0/8" } else { "::1" };
    let exact = addresses(targets, family)
        .map(|(address, _)| format!("--ctorigdst {} --ctorigdstport {}", address.ip(), address.port()));
    let ports = targets.redirects.ports.iter();
    let anywhere = ports.map(|port| format!("! --ctorigdst {loopback} --ctorigdstport {port}"));
    let rest =
        targets.redirects.all_ports.then(|| format!("! --ctorigdst {loopback} ! --ctorigdstport {DNS_PORT}"));
    let reject =
        |dialled| format!("-p tcp -m conntrack --ctstate NEW {dialled} -j REJECT --reject-with tcp-reset");
    exact.chain(anywhere).chain(rest).map(reject).collect()
}
