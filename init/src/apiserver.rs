//! The apiserver as a user names it, and the addresses that this stands for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use ctrlmesh_pod::installation::{ApiserverEndpoint, PROXY_PORT};
use ctrlmesh_wire::host::host_name;

/// An IP address or DNS name, with a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiserverAddress {
    host: String,
    port: u16,
}

impl ApiserverAddress {
    /// Checks a host and a port, and puts the host in the form that a certificate holds.
    pub fn new(host: &str, port: &str) -> Result<Self> {
        let number = port.parse().ok().filter(|port| *port != 0);
        let port = number.with_context(|| format!("{port:?} is not a port from 1 to 65535"))?;
        let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        if let Ok(ip) = bare.parse::<IpAddr>() {
            let ip = ip.to_canonical();
            ensure!(!ip.is_unspecified() && !ip.is_multicast(), "{ip} is not the address of one server");
            return Ok(Self { host: ip.to_string(), port });
        }
        let name =
            host_name(host).with_context(|| format!("{host:?} is neither an IP address nor a DNS name"))?;
        Ok(Self { host: name, port })
    }

    /// Returns the apiserver that kubelet names in every container's environment.
    pub fn in_cluster() -> Result<Self> {
        let variable = |name| {
            std::env::var(name).ok().with_context(|| format!("{name} is not set; pass --apiserver HOST:PORT"))
        };
        Self::new(&variable("KUBERNETES_SERVICE_HOST")?, &variable("KUBERNETES_SERVICE_PORT")?)
            .context("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not an address")
    }

    fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let Self { host, port } = self;
        if let Ok(ip) = host.parse() {
            return Ok(vec![SocketAddr::new(ip, *port)]);
        }
        let mut addresses: Vec<_> = (host.as_str(), *port)
            .to_socket_addrs()
            .with_context(|| format!("cannot resolve the apiserver's name {host}"))?
            .filter(is_routable)
            .collect();
        ensure!(!addresses.is_empty(), "this pod has no route to any address of {host}");
        // Resolvers rotate their answers, which a rerun must not take for a change.
        addresses.sort_unstable();
        Ok(addresses)
    }
}

impl FromStr for ApiserverAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (host, port) = text
            .rsplit_once(':')
            .filter(|(host, _)| !host.contains(':') || host.ends_with(']'))
            .filter(|_| !text.contains('/'))
            .context("write HOST:PORT, such as 10.96.0.1:443, [fd00::1]:443 or api.example.com:6443")?;
        Self::new(host, port)
    }
}

/// Resolves `names` to their addresses, once each, in the order given.
pub fn resolve(names: &[ApiserverAddress]) -> Result<Vec<ApiserverEndpoint>> {
    ensure!(!names.is_empty(), "no apiserver address was given");
    let mut endpoints = Vec::new();
    for name in names {
        for address in name.addresses()? {
            ensure!(
                !(address.ip().is_loopback() && address.port() == PROXY_PORT),
                "{address} is the agent's own address; pass the apiserver's"
            );
            let endpoint = ApiserverEndpoint { host: name.host.clone(), address };
            if !endpoints.contains(&endpoint) {
                endpoints.push(endpoint);
            }
        }
    }
    Ok(endpoints)
}

/// Whether the pod has a route to `address`, which may be of a family that the pod lacks. Connecting a UDP socket sends
/// nothing.
pub(crate) fn is_routable(address: &SocketAddr) -> bool {
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(address)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_take_the_form_that_a_certificate_holds() {
        for (text, host, port) in [
            ("10.96.0.1:443", "10.96.0.1", 443),
            ("[FD00:0::1]:6443", "fd00::1", 6443),
            ("[::ffff:10.96.0.1]:443", "10.96.0.1", 443),
            ("API.Example.test.:1", "api.example.test", 1),
        ] {
            assert_eq!(
                text.parse::<ApiserverAddress>().unwrap(),
                ApiserverAddress { host: host.into(), port }
            );
        }
        assert_eq!(ApiserverAddress::new("fd00::1", "443").unwrap().host, "fd00::1");
    }

    #[test]
    fn what_is_not_one_servers_address_is_refused() {
        for (text, reason) in [
            ("10.96.0.1", "HOST:PORT"),
            ("fd00::1:443", "HOST:PORT"),
            ("https://10.96.0.1:443", "HOST:PORT"),
            ("10.96.0.1:0", "not a port"),
            ("10.96.0.1:65536", "not a port"),
            ("10.96.0.256:443", "neither"),
            ("10.96.1:443", "neither"),
            (":443", "neither"),
            ("a b:443", "neither"),
            ("*.example.test:443", "neither"),
            ("0.0.0.0:443", "one server"),
        ] {
            let error = text.parse::<ApiserverAddress>().unwrap_err().to_string();
            assert!(error.contains(reason), "{text}: {error}");
        }
    }

    #[test]
    fn a_repeated_address_counts_once() {
        let names =
            ["10.96.0.1:443", "[fd00::1]:443", "[::ffff:10.96.0.1]:443"].map(|text| text.parse().unwrap());
        let hosts: Vec<_> = resolve(&names).unwrap().into_iter().map(|endpoint| endpoint.host).collect();
        assert_eq!(hosts, ["10.96.0.1", "fd00::1"]);
    }
}
