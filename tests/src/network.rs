//! The test network: a star of network namespaces around the sandbox's own, which routes between them.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread;

use anyhow::{Context, Result, anyhow};
use futures_util::TryStreamExt;
use nix::sched::{CloneFlags, setns, unshare};
use rtnetlink::packet_route::route::{RouteMessage, RouteType};
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::OnceCell;

use crate::sandbox;

/// One address of each family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses {
    /// The IPv4 address.
    pub v4: Ipv4Addr,
    /// The IPv6 address.
    pub v6: Ipv6Addr,
}

/// Where pods and apiservers reach a server that the test process runs.
pub const NODE: Addresses = Addresses::numbered(0, 0, 1);

const LOOPBACK_INDEX: u32 = 1;
const ANYWHERE: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED)];
/// A black hole is a second route to the same place, which wins by its lower metric.
const ROUTE_METRIC: u32 = 100;
const BLACK_HOLE_METRIC: u32 = 1;

impl Addresses {
    /// Each `range` has room for 4096 subnets.
    pub(crate) const fn numbered(range: u8, subnet: u16, host: u8) -> Self {
        let [high, low] = subnet.to_be_bytes();
        Self {
            v4: Ipv4Addr::new(10, range + high, low, host),
            v6: Ipv6Addr::new(0xfd00, range as u16, subnet, 0, 0, 0, 0, host as u16),
        }
    }

    /// Both addresses, IPv4 first.
    pub fn both(self) -> [IpAddr; 2] {
        [self.v4.into(), self.v6.into()]
    }
}

/// A network namespace with a veth to the node. It goes when this and its last process and socket have gone.
pub(crate) struct NetworkNamespace {
    namespace: File,
    number: u16,
}

impl NetworkNamespace {
    pub async fn create() -> Result<Self> {
        static NODE_IS_UP: OnceCell<()> = OnceCell::const_new();
        static NEXT: AtomicU16 = AtomicU16::new(1);
        NODE_IS_UP.get_or_try_init(set_up_node).await?;
        let namespace = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).context("cannot create a network namespace")?;
            skip_duplicate_address_detection()?;
            Ok(File::open("/proc/thread-self/ns/net")?)
        })?;
        let host = Self { namespace, number: NEXT.fetch_add(1, Ordering::Relaxed) };
        host.connect_to_node().await.context("cannot connect a network namespace to the test network")?;
        Ok(host)
    }

    pub fn addresses(&self) -> Addresses {
        Addresses::numbered(128, self.number, 2)
    }

    /// The path that another process opens to enter the namespace.
    pub fn namespace_path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.namespace.as_raw_fd()).into()
    }

    /// Does `work` on a thread in the namespace.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            setns(&self.namespace, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }

    /// A second pair of addresses, like those of a Service. They answer after [`Self::expose_service`].
    pub fn service(&self) -> Addresses {
        Addresses::numbered(96, self.number, 1)
    }

    pub async fn expose_service(&self) -> Result<()> {
        let (node, inside) = (netlink()?, self.netlink()?);
        for (service, own) in self.service().both().into_iter().zip(self.addresses().both()) {
            inside.address().add(LOOPBACK_INDEX, service, full_length(service)).execute().await?;
            node.route().add(route(service, Some(own))?).execute().await?;
        }
        Ok(())
    }

    /// Silently drops, or passes again, packets between the service addresses and other hosts. The node itself
    /// still reaches [`Self::addresses`].
    pub async fn set_black_hole(&self, dropping: bool) -> Result<()> {
        for (netlink, destinations) in [(netlink()?, self.service().both()), (self.netlink()?, ANYWHERE)] {
            for destination in destinations {
                let hole = route(destination, None)?;
                if dropping {
                    netlink.route().add(hole).execute().await?;
                } else {
                    netlink.route().del(hole).execute().await?;
                }
            }
        }
        Ok(())
    }

    async fn connect_to_node(&self) -> Result<()> {
        let (node, inside) = (netlink()?, self.netlink()?);
        let gateway = Addresses::numbered(128, self.number, 1);
        let (near, far) = (format!("veth{}", self.number), format!("peer{}", self.number));
        node.link().add(LinkVeth::new(&near, &far).build()).execute().await?;
        let moved = LinkUnspec::new_with_index(index(&node, &far).await?).name("eth0");
        node.link().set(moved.setns_by_fd(self.namespace.as_raw_fd()).build()).execute().await?;
        inside.link().set(LinkUnspec::new_with_index(LOOPBACK_INDEX).up().build()).execute().await?;
        bring_up(&node, &near, gateway).await?;
        bring_up(&inside, "eth0", self.addresses()).await?;
        for (anywhere, gateway) in ANYWHERE.into_iter().zip(gateway.both()) {
            inside.route().add(route(anywhere, Some(gateway))?).execute().await?;
        }
        Ok(())
    }

    /// A netlink socket stays in the namespace that it was opened in.
    fn netlink(&self) -> Result<Handle> {
        let runtime = tokio::runtime::Handle::current();
        on_own_thread(|| {
            let _runtime = runtime.enter();
            setns(&self.namespace, CloneFlags::CLONE_NEWNET)?;
            netlink()
        })
    }
}

/// A connection from the network namespace at `network`.
pub(crate) async fn connect_from(network: &Path, address: SocketAddr) -> Result<TcpStream> {
    let socket = on_own_thread(|| {
        setns(File::open(network)?, CloneFlags::CLONE_NEWNET)?;
        Ok(if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?)
    })?;
    Ok(socket.connect(address).await?)
}

async fn set_up_node() -> Result<()> {
    sandbox::require()?;
    skip_duplicate_address_detection()?;
    fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
    fs::write("/proc/sys/net/ipv6/conf/all/forwarding", "1")?;
    let node = netlink()?;
    node.link().set(LinkUnspec::new_with_index(LOOPBACK_INDEX).up().build()).execute().await?;
    for address in NODE.both() {
        node.address().add(LOOPBACK_INDEX, address, full_length(address)).replace().execute().await?;
    }
    Ok(())
}

/// Makes a new IPv6 address usable at once, not after a second. Acts on the calling thread's namespace.
fn skip_duplicate_address_detection() -> Result<()> {
    ["all", "default"]
        .iter()
        .try_for_each(|links| fs::write(format!("/proc/sys/net/ipv6/conf/{links}/accept_dad"), "0"))
        .context("cannot configure IPv6; the tests need a kernel that has it enabled")
}

fn netlink() -> Result<Handle> {
    let (connection, handle, _) = rtnetlink::new_connection()?;
    tokio::spawn(connection);
    Ok(handle)
}

async fn index(netlink: &Handle, name: &str) -> Result<u32> {
    let link = netlink.link().get().match_name(name).execute().try_next().await?;
    Ok(link.with_context(|| format!("there is no link {name}"))?.header.index)
}

async fn bring_up(netlink: &Handle, name: &str, addresses: Addresses) -> Result<()> {
    let index = index(netlink, name).await?;
    netlink.link().set(LinkUnspec::new_with_index(index).up().build()).execute().await?;
    netlink.address().add(index, addresses.v4.into(), 24).execute().await?;
    Ok(netlink.address().add(index, addresses.v6.into(), 64).execute().await?)
}

/// A route to one address, or the default route for an unspecified one. Without a gateway it is a black hole.
fn route(destination: IpAddr, gateway: Option<IpAddr>) -> Result<RouteMessage> {
    let length = if destination.is_unspecified() { 0 } else { full_length(destination) };
    let route = RouteMessageBuilder::<IpAddr>::new().destination_prefix(destination, length)?;
    Ok(match gateway {
        Some(gateway) => route.gateway(gateway)?.priority(ROUTE_METRIC).build(),
        None => route.kind(RouteType::BlackHole).priority(BLACK_HOLE_METRIC).build(),
    })
}

fn full_length(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}

/// Runs `work` on a new thread, because one that has changed its namespace must not go on to run other work.
fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join()).map_err(|_| anyhow!("a namespace thread panicked"))?
}
