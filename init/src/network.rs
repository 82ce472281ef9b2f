//! Checks that the calling thread's network namespace is a pod's own.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage};
use rtnetlink::packet_route::link::{
    InfoKind, InfoPortKind, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};

/// A setting that the kernel shows only in its first network namespace.
const HOST_ONLY_SETTING: &str = "/proc/sys/net/core/netdev_max_backlog";

/// Refuses the host's network, where a redirect would also catch kubelet and other pods.
pub fn ensure_pod_network(node_ips: &[IpAddr]) -> Result<()> {
    let (links, addresses) = inventory().context("cannot list the pod's network interfaces")?;
    if let Some(sign) = sign_of_host(&links, &addresses, node_ips) {
        bail!(
            "refusing to redirect the host's network ({sign}); a pod with hostNetwork: true cannot be meshed"
        );
    }
    ensure!(
        links.iter().any(|link| link.header.flags.contains(LinkFlags::Loopback | LinkFlags::Up)),
        "the loopback interface, on which the agent listens, is down; run `ip link set lo up`"
    );
    Ok(())
}

/// Returns the evidence that this is the host's network, if there is any. A node that is itself a container (kind, k3d)
/// is not in the first namespace, so its addresses and bridges are checked too.
fn sign_of_host(links: &[LinkMessage], addresses: &[AddressMessage], node_ips: &[IpAddr]) -> Option<String> {
    if Path::new(HOST_ONLY_SETTING).exists() {
        return Some("this is the machine's first network namespace".to_owned());
    }
    for attribute in addresses.iter().flat_map(|address| &address.attributes) {
        if let AddressAttribute::Address(ip) = attribute
            && node_ips.contains(ip)
        {
            return Some(format!("it has the node's address {ip}"));
        }
    }
    links.iter().any(is_bridged_veth).then(|| "it bridges other containers' interfaces".to_owned())
}

fn is_bridged_veth(link: &LinkMessage) -> bool {
    link.attributes.iter().any(|attribute| {
        matches!(attribute, LinkAttribute::LinkInfo(info)
            if info.contains(&LinkInfo::Kind(InfoKind::Veth))
                && info.contains(&LinkInfo::PortKind(InfoPortKind::Bridge)))
    })
}

fn inventory() -> Result<(Vec<LinkMessage>, Vec<AddressMessage>)> {
    // A runtime on this very thread, so that the netlink socket opens in this thread's namespace.
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let (connection, netlink, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        let links = netlink.link().get().execute().try_collect().await?;
        Ok((links, netlink.address().get().execute().try_collect().await?))
    })
}
