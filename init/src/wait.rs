//! `ctrlmesh-init wait`: holds a pod in node mode back until the node's agent serves it. It needs no privilege.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ctrlmesh_pod::installation::{ADMIN_PORT, ApiserverEndpoint, CA_PATH, INTERCEPTS_PATH};
use ctrlmesh_pod::intercept::Intercepts;

use crate::options::PodDirectories;
use crate::{ApiserverAddress, probe, resolve, trust};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY: u64 = 64 << 10;
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(500);

/// Returns once a connection to `apiserver` has arrived at the node's agent, and that has the pod's policy.
/// Until then it logs each new reason to wait.
///
/// It fills the trust directory itself, so that the privileged agent never writes where a container can.
pub fn wait(
    apiserver: ApiserverAddress,
    directories: &PodDirectories,
    keep_cluster_ca: bool,
    intercepts: &Intercepts,
) -> Result<()> {
    let apiserver = resolve(&[apiserver])?;
    trust::check(directories)?;
    let (started, mut logged) = (Instant::now(), String::new());
    loop {
        let reason = match served(&apiserver, intercepts) {
            Ok(authority) => return trust::publish(directories, authority.as_bytes(), keep_cluster_ca),
            Err(reason) => format!("{reason:#}"),
        };
        if reason != logged {
            tracing::info!("waiting: {reason}");
            logged = reason;
        }
        sleep((started.elapsed() / 10).clamp(MIN_PAUSE, MAX_PAUSE));
    }
}

/// Returns the pod's CA if the node's agent serves the pod, and otherwise the reason to wait.
fn served(apiserver: &[ApiserverEndpoint], intercepts: &Intercepts) -> Result<String> {
    ask("/readyz")?;
    probe::confirm(apiserver)?;
    let enforced: Intercepts = ask(INTERCEPTS_PATH).ok().and_then(|it| it.parse().ok()).unwrap_or_default();
    // The node's agent may have found in the pod's policy file that it is a shadow.
    let wanted = Intercepts { is_shadow: intercepts.is_shadow || enforced.is_shadow, ..intercepts.clone() };
    ensure!(
        intercepts.is_empty() || enforced == wanted,
        "the node's agent does not intercept this pod's webhook, clusters or egress; upgrade it"
    );
    probe::confirm_redirects(&wanted.redirects([]))?;
    ask(CA_PATH)
}

fn ask(path: &str) -> Result<String> {
    let reply = exchange(path).ok().context(
        "the node's agent has not enrolled this pod; if that lasts, see whether the DaemonSet ctrlmesh-node \
         has a ready pod on this node",
    )?;
    let (head, body) = reply.split_once("\r\n\r\n").context("the node's agent hung up")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "{}", body.trim());
    Ok(body.to_owned())
}

fn exchange(path: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, ADMIN_PORT).into(), TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    io::read_to_string(stream.take(MAX_REPLY))
}
