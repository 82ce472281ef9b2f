//! `ctrlmesh-agent wait`.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, ensure};
use ctrlmesh_pod::installation::ADMIN_PORT;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};

/// kubelet does nothing else for a pod while a hook runs, not even delete it. After this, the hook fails
/// and the other containers start; their requests are refused until the agent is ready.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const INTERVAL: Duration = Duration::from_millis(100);

pub async fn until_ready() -> anyhow::Result<()> {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        match timeout_at(deadline, probe()).await.context("it does not answer").flatten() {
            Err(_) if Instant::now() + INTERVAL < deadline => sleep(INTERVAL).await,
            result => return result.with_context(|| format!("gave up on the agent after {WAIT_TIMEOUT:?}")),
        }
    }
}

async fn probe() -> anyhow::Result<()> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, ADMIN_PORT)).await?;
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    ensure!(reply.split(' ').nth(1) == Some("200"), "{}", reply.lines().last().unwrap_or_default());
    Ok(())
}
