//! Joins the caller's connection to the apiserver's once they have switched protocols: exec, attach,
//! port-forward, and watches over WebSocket.

use std::pin::pin;

use ctrlmesh_api::filter::Filter;
use ctrlmesh_api::refusal::Refusal;
use ctrlmesh_api::request::Verb;
use http::Response;
use hyper_util::rt::TokioIo;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tracing::debug;

use super::call::Call;
use super::filter::unfilterable;
use crate::body::Body;
use crate::pod::Pod;

/// Runs the tunnel from when `reply`, a 101, has reached the caller. `filter` applies to what the apiserver sends.
pub fn open(
    pod: &Pod,
    call: &mut Call,
    reply: &mut Response<Body>,
    filter: Option<Filter>,
) -> Result<(), Refusal> {
    let unasked = || Refusal::Interrupted("it switched protocols unasked".to_owned());
    let (caller, apiserver) = (call.upgrade.take().ok_or_else(unasked)?, hyper::upgrade::on(reply));
    let join = async move {
        let (mut caller, mut apiserver) = (TokioIo::new(caller.await?), TokioIo::new(apiserver.await?));
        match filter {
            Some(filter) => filtered(caller, apiserver, filter).await,
            None => Ok(io::copy_bidirectional(&mut caller, &mut apiserver).await.map(drop)?),
        }
    };
    // A session may finish within the drain's deadline. A watch never would, and its client resumes it.
    let is_watch = call.classify().is_some_and(|request| request.verb == Verb::Watch);
    let draining = pod.drain.begun();
    pod.drain.spawn(async move {
        tokio::select! {
            ended = join => debug!(error = ended.err().map(|error| error.to_string()), "a tunnel closed"),
            () = draining, if is_watch => {}
        }
    });
    Ok(())
}

async fn filtered(
    caller: impl AsyncRead + AsyncWrite,
    apiserver: impl AsyncRead + AsyncWrite,
    mut filter: Filter,
) -> anyhow::Result<()> {
    let (mut from_caller, mut to_caller) = io::split(caller);
    let (mut from_apiserver, mut to_apiserver) = io::split(apiserver);
    let mut down = pin!(async {
        let mut chunk = vec![0; 8 << 10];
        loop {
            let length = from_apiserver.read(&mut chunk).await?;
            if length == 0 {
                return Ok(to_caller.shutdown().await?);
            }
            let mut kept = Vec::new();
            let pushed = filter.push(&chunk[..length], &mut kept);
            to_caller.write_all(&kept).await?;
            to_caller.flush().await?;
            pushed.map_err(unfilterable)?;
        }
    });
    tokio::select! {
        ended = &mut down => return ended,
        ended = io::copy(&mut from_caller, &mut to_apiserver) => ended?,
    };
    to_apiserver.shutdown().await?;
    down.await
}
