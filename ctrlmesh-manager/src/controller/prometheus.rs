//! Asks Prometheus for a rollout's metrics.
//!
//! Its address comes from the manager's command line and never from a resource, so that no user of a namespace
//! can make the manager call another host.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use ctrlmesh_control::rollout::{PrometheusResult, query_path, read_answer};
use http::{Request, Uri};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use kube::{Client, Config};

use crate::apiserver::concise_error;

/// This is short because a reconcile waits for the answer, which also delays a rollback on the built-in metrics.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 1 << 20;

/// A client for `--prometheus-url`, if that was given. It has no credentials.
#[derive(Clone)]
pub struct PrometheusClient(Option<Client>);

impl PrometheusClient {
    /// Makes the client. Without a `url`, every query fails with a message that says so.
    pub fn new(url: Option<&Uri>) -> Result<Self> {
        let client = url.map(|url| {
            let mut config = Config::new(url.clone());
            // Without TLS there is no need for the system's roots, which an image may lack.
            config.root_cert = (url.scheme_str() == Some("http")).then(Vec::new);
            config.default_retry = false;
            Client::try_from(config)
        });
        client
            .transpose()
            .map(Self)
            .context("cannot use --prometheus-url; for https, name a CA file in SSL_CERT_FILE")
    }

    /// Runs an instant query.
    pub async fn query(&self, query: &str) -> PrometheusResult {
        let reply = tokio::time::timeout(TIMEOUT, self.get(&query_path(query))).await;
        match reply.context("Prometheus did not answer in time").flatten() {
            Ok((code, body)) => read_answer(code, &body),
            Err(error) => Err(format!("{error:#}")),
        }
    }

    async fn get(&self, path: &str) -> Result<(u16, Vec<u8>)> {
        let Some(client) = &self.0 else {
            bail!("the manager has no --prometheus-url (in the chart, prometheus.url)")
        };
        let sent = client.send(Request::get(path).body(Body::empty())?).await;
        let (head, body) = sent.map_err(concise_error).context("cannot reach Prometheus")?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(anyhow::Error::from_boxed);
        Ok((head.status.as_u16(), body.context("cannot read Prometheus's reply")?.to_bytes().into()))
    }
}
