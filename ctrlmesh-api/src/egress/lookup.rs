//! How a node's agent finds a name as its pod would, with a resolver that is not the pod's.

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
