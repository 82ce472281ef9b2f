//! Helps to resolve a host's name. A node's agent must find the addresses that the pod would, with a resolver that is
//! not the pod's.

use std::net::IpAddr;

/// The addresses that the text of an `/etc/hosts` has for `name`.
pub fn in_hosts_file(hosts: &str, name: &str) -> Vec<IpAddr> {
    let entries = hosts.lines().filter_map(|line| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok()?;
        words.any(|word| word.eq_ignore_ascii_case(name)).then_some(address)
    });
    entries.collect()
}

/// `name` as a pod of `namespace` means it: a single label is a Service beside the pod.
pub fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') { name.to_owned() } else { format!("{name}.{namespace}.svc") }
}

/// Whether a call that dialled one address may be sent to the `addresses` of its host's name instead. A public name's
/// addresses differ from one DNS answer to the next, and all serve the same. A private address that is not among them
/// is some other machine, such as one replica of many.
pub fn may_stand_in(addresses: &[IpAddr], dialled: IpAddr) -> bool {
    let is_private = match dialled {
        IpAddr::V4(ip) => ip.is_private() || ip.is_link_local() || matches!(ip.octets(), [100, 64..128, ..]),
        IpAddr::V6(ip) => ip.is_unique_local() || ip.is_unicast_link_local(),
    };
    !is_private || addresses.contains(&dialled)
}
