//! Joins the caller's connection to the apiserver's once they have switched protocols: exec, attach,
//! port-forward, and watches over WebSocket.

use std::future::poll_fn;
use std::pin::pin;

use bytes::Bytes;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::filter::ReplyFilter;
use futures_util::future::BoxFuture;
use http::Response;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tracing::debug;

use super::filtered_body::unfilterable;
use crate::body::ResponseBody;
use crate::call::Call;
use crate::drain::Drain;
use crate::handover::relist::RegisteredWatch;

/// The parts of a tunnel that carries a watch.
pub struct WebSocketWatch {
    /// Filters the events that the apiserver sends.
    pub filter: Option<ReplyFilter>,
    /// Resolves to the watch's last bytes when it must end.
    pub ending: BoxFuture<'static, Bytes>,
    pub registration: RegisteredWatch,
}

/// Runs the tunnel from when `reply`, a 101, has reached the caller.
pub fn open(
    drain: &Drain,
    call: &mut Call,
    reply: &mut Response<ResponseBody>,
    watch: Option<WebSocketWatch>,
) -> Result<(), Refusal> {
    join(drain, call, reply, |mut caller, mut apiserver| async move {
        match watch {
            Some(watch) => relay_watch(caller, apiserver, watch).await,
            None => Ok(io::copy_bidirectional(&mut caller, &mut apiserver).await.map(drop)?),
        }
    })
}

/// As [`open`], with any way to `relay` between the caller's connection and the server's.
pub fn join<F: Future<Output = anyhow::Result<()>> + Send>(
    drain: &Drain,
    call: &mut Call,
    reply: &mut Response<ResponseBody>,
    relay: impl FnOnce(TokioIo<Upgraded>, TokioIo<Upgraded>) -> F + Send + 'static,
) -> Result<(), Refusal> {
    let unasked = || Refusal::Interrupted("it switched protocols unasked".to_owned());
    let (caller, server) = (call.upgrade.take().ok_or_else(unasked)?, hyper::upgrade::on(reply));
    let joined = async move { relay(TokioIo::new(caller.await?), TokioIo::new(server.await?)).await };
    drain.spawn(async move {
        if let Err(error) = joined.await {
            debug!(%error, "a tunnel broke");
        }
    });
    Ok(())
}

async fn relay_watch(
    caller: impl AsyncRead + AsyncWrite,
    apiserver: impl AsyncRead + AsyncWrite,
    WebSocketWatch { mut filter, mut ending, mut registration }: WebSocketWatch,
) -> anyhow::Result<()> {
    let (mut from_caller, mut to_caller) = io::split(caller);
    let (mut from_apiserver, mut to_apiserver) = io::split(apiserver);
    let mut down = pin!(async {
        let mut chunk = vec![0; 8 << 10];
        loop {
            let length = tokio::select! {
                biased;
                last_bytes = poll_fn(|cx| registration.poll_end(cx)) => to_caller.write_all(&last_bytes).await.map(|()| 0)?,
                last_bytes = &mut ending => to_caller.write_all(&last_bytes).await.map(|()| 0)?,
                length = from_apiserver.read(&mut chunk) => length?,
            };
            if length == 0 {
                return Ok(to_caller.shutdown().await?);
            }
            let mut kept = Vec::new();
            let pushed = filter.as_mut().map(|filter| filter.push(&chunk[..length], &mut kept));
            let passed = if pushed.is_some() { &kept } else { &chunk[..length] };
            to_caller.write_all(passed).await?;
            registration.pass(passed);
            to_caller.flush().await?;
            pushed.transpose().map_err(unfilterable)?;
        }
    });
    tokio::select! {
        ended = &mut down => return ended,
        ended = io::copy(&mut from_caller, &mut to_apiserver) => ended?,
    };
    to_apiserver.shutdown().await?;
    down.await
}
