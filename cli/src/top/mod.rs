//! `ctrlmesh top`: fetches an agent's activity again and again.

mod view;

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use ctrlmesh_api::activity::{self, Activity};
use ctrlmesh_api::installation::ADMIN_PORT;
use ctrlmesh_api::resource::GoDuration;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::output::{self, Format};

const PATIENCE: Duration = Duration::from_secs(10);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// Show an agent's requests, refusals and hottest objects, live
#[derive(Args)]
#[command(after_help = "\
The agent names objects only to callers on its pod's loopback.

Examples:
  kubectl exec -it db-operator-0 -c ctrlmesh-proxy -- ctrlmesh top
  ctrlmesh top --once -o json")]
pub struct Top {
    /// The agent's admin port
    #[arg(long, value_name = "ADDRESS", default_value_t = (Ipv4Addr::LOCALHOST, ADMIN_PORT).into())]
    agent: SocketAddr,
    /// The time between updates, over which rates are taken
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    interval: GoDuration,
    /// Print once and exit, with rates since the agent started; the default unless the output is a terminal
    #[arg(long)]
    once: bool,
    /// Output format; json implies --once
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl Top {
    pub fn run(self) -> Result<ExitCode> {
        ensure!(!self.interval.get().is_zero(), "--interval must be more than 0");
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.show())?;
        Ok(ExitCode::SUCCESS)
    }

    async fn show(&self) -> Result<()> {
        let mut now = self.read().await?;
        if self.output == Format::Json {
            return output::print_json(&now);
        }
        if self.once || !std::io::stdout().is_terminal() {
            return output::print(&view::render(&now, None));
        }
        let mut before = None;
        loop {
            // Not through `output`, which under NO_COLOR would strip it along with the colours.
            std::io::Write::write_all(&mut std::io::stdout(), CLEAR_SCREEN.as_bytes())?;
            output::print(&view::render(&now, before.as_ref()))?;
            tokio::time::sleep(self.interval.get()).await;
            before = Some(std::mem::replace(&mut now, self.read().await?));
        }
    }

    async fn read(&self) -> Result<Activity> {
        let read = async { fetch(TcpStream::connect(self.agent).await?).await };
        let read = tokio::time::timeout(PATIENCE, read).await.context("it does not answer").flatten();
        read.with_context(|| {
            format!("cannot read an agent's activity at {}; run this in its pod", self.agent)
        })
    }
}

/// Asks over a connection to the admin port.
async fn fetch(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Activity> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = hyper::Request::get(activity::PATH).header("host", "localhost").body(String::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    ensure!(
        head.status.is_success(),
        "it answered {}: {}",
        head.status,
        String::from_utf8_lossy(&body).trim()
    );
    serde_json::from_slice(&body).context("the answer is not an agent's")
}
