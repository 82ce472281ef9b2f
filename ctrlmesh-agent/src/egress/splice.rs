//! Copies bytes between a client and its server, for connections whose requests the agent cannot see.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ctrlmesh_pod::kubeconfig::ServerAddress;
use ctrlmesh_policy::egress::{AllowedDestination, OutboundCall, OutboundProtocol};
use ctrlmesh_policy::refusal::Refusal;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tracing::debug;

use super::admit::{OutboundObservation, admit};
use crate::budget::NO_DESCRIPTOR;
use crate::inbound::AcceptedConnection;
use crate::pod::Pod;
use crate::upstream;

const CHUNK_BYTES: usize = 16 << 10;
/// The descriptions of the TLS alerts that stand for a refusal and for a failure.
const ACCESS_DENIED: u8 = 49;
const INTERNAL_ERROR: u8 = 80;
/// Closing a socket that has unread bytes would discard the alert.
const ALERT_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether the rules on hosts let `call` pass.
pub fn would_pass(pod: &Pod, call: &OutboundCall<'_>) -> bool {
    pod.policy.current().is_ok_and(|policy| policy.breaker_rules.egress_permission(call).is_ok())
}

/// Applies the policy to the connection as a whole. `early` is its server, if that has been dialled already.
pub async fn pass(
    pod: &Pod,
    mut client: TcpStream,
    connection: &AcceptedConnection,
    call: &OutboundCall<'_>,
    early: Option<TcpStream>,
) {
    let _at_work = connection.occupy();
    let open = async {
        let admitted = admit(&pod.policy, call).await?;
        let reached = match early {
            Some(server) => Ok(server),
            None => reach(pod, call, admitted.destination).await,
        };
        let reached = reached.map_err(|error| Refusal::HostFailed(format!("{error:#}")));
        Ok((admitted.pay(&pod.breakers, call, reached).await?, admitted.destination))
    };
    let observation = OutboundObservation::start(&pod.metrics, pod.plan.as_deref(), call);
    match observation.end(open.await) {
        Ok((server, destination)) => join(&mut client, server, Some((pod, call, destination))).await,
        Err(refusal) if matches!(call.protocol, OutboundProtocol::Tls) => alert(client, &refusal).await,
        Err(_) => reset(&client),
    }
}

/// Passes on a connection to a port that the policy does not govern.
pub async fn pass_untouched(
    pod: &Pod,
    mut client: TcpStream,
    connection: &AcceptedConnection,
    dialled: SocketAddr,
    early: Option<TcpStream>,
) {
    let _at_work = connection.occupy();
    let server = match early {
        Some(server) => Ok(server),
        None => connect(pod, &[dialled]).await,
    };
    match server {
        Ok(server) => join(&mut client, server, None).await,
        Err(_) => reset(&client),
    }
}

async fn reach(pod: &Pod, call: &OutboundCall<'_>, destination: AllowedDestination) -> Result<TcpStream> {
    let server = ServerAddress { host: call.host.clone(), port: call.port };
    let Some(ip) = call.dialled.filter(|_| destination == AllowedDestination::AsDialled) else {
        return connect(pod, &pod.resolver.resolve(&server, call.dialled).await?).await;
    };
    match connect(pod, &[(ip, call.port).into()]).await {
        Ok(stream) => Ok(stream),
        Err(failure) => connect(pod, &pod.resolver.alternatives(&server, ip).await).await.or(Err(failure)),
    }
}

async fn connect(pod: &Pod, addresses: &[SocketAddr]) -> Result<TcpStream> {
    ensure!(pod.budget.as_ref().is_none_or(|budget| budget.has_descriptor()), NO_DESCRIPTOR);
    let mut failure = anyhow!("it has no address");
    for address in addresses {
        let connected = timeout(upstream::TIMEOUT, upstream::connect(*address)).await;
        match connected
            .map_err(io::Error::from)
            .flatten()
            .with_context(|| format!("{address} cannot be reached"))
        {
            Ok(server) => return Ok(server),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn join(
    client: &mut TcpStream,
    mut server: TcpStream,
    governed: Option<(&Pod, &OutboundCall<'_>, AllowedDestination)>,
) {
    // A stream that was cut must not look to either side as if it had ended.
    if let Err(error) = relay(&mut *client, &mut server, governed).await {
        debug!(%error, "an outbound connection broke");
        [&*client, &server].into_iter().for_each(reset);
    }
}

/// Copies both ways. Once the policy no longer permits a `governed` call as it did, its client's next bytes
/// end it: otherwise a connection that is kept alive would outlast a pause.
pub async fn relay(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    governed: Option<(&Pod, &OutboundCall<'_>, AllowedDestination)>,
) -> io::Result<()> {
    let mut judged = std::sync::Weak::new();
    let may_send = || {
        let Some((pod, call, had)) = governed else { return true };
        let Ok(policy) = pod.policy.current() else { return false };
        std::mem::replace(&mut judged, Arc::downgrade(&policy)).ptr_eq(&judged)
            || policy.breaker_rules.egress_permission(call).is_ok_and(|destination| {
                destination == AllowedDestination::AsDialled
                    || had == AllowedDestination::ByName
                    || is_address(call)
            })
    };
    let ((from_client, to_client), (from_server, to_server)) =
        (tokio::io::split(client), tokio::io::split(server));
    tokio::try_join!(copy(from_client, to_server, may_send), copy(from_server, to_client, || true)).map(drop)
}

/// Whether its host is the very address that it dialled.
fn is_address(call: &OutboundCall<'_>) -> bool {
    call.host.parse().ok() == call.dialled
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut may_send: impl FnMut() -> bool,
) -> io::Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    while from.read_buf(&mut chunk).await? > 0 {
        if !may_send() {
            return Err(io::Error::other("the policy no longer allows it"));
        }
        to.write_all(&chunk).await?;
        to.flush().await?;
        chunk.clear();
    }
    to.shutdown().await
}

async fn alert(mut client: TcpStream, refusal: &Refusal) {
    let is_failure = matches!(refusal, Refusal::Fault { .. } | Refusal::HostFailed(_) | Refusal::NotReady(_));
    let tell = async {
        client
            .write_all(&[21, 3, 3, 0, 2, 2, if is_failure { INTERNAL_ERROR } else { ACCESS_DENIED }])
            .await?;
        client.shutdown().await?;
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await
    };
    // The client is refused whether or not it hears why.
    let _ = timeout(ALERT_TIMEOUT, tell).await;
}

/// Has `stream` end with a reset when it is dropped.
fn reset(stream: &TcpStream) {
    // It fails only if the connection has gone already.
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}
