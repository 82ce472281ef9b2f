//! Restarts, compacts and writes to etcd without going through the apiserver.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::Cluster;
use crate::client::Client;
use crate::wait::eventually;

impl Cluster {
    /// Kills etcd, starts it again, and waits until the apiserver has found it.
    pub async fn restart_etcd(&self) -> Result<()> {
        let control_plane = self.private()?;
        control_plane.etcd.kill();
        control_plane.spawn_etcd()?;
        let ready = || async { self.admin().read("/api/v1/namespaces/default").await.map(drop) };
        control_plane.etcd.until("the apiserver reads from etcd", ready).await
    }

    /// Makes etcd forget every revision but the latest.
    pub async fn compact_etcd(&self) -> Result<()> {
        let etcd = self.etcd()?;
        let call = async |method: &str, request: Value| {
            etcd.post(format!("/v3/{method}")).json(&request).send().await?.success()?.json()
        };
        // The apiserver compacts too, and a revision can be compacted only once.
        eventually("etcd is compacted", || async {
            let status = call("maintenance/status", json!({})).await?;
            let revision = status["header"]["revision"].as_str().context("etcd tells no revision")?;
            call("kv/compaction", json!({"revision": revision, "physical": true})).await.map(drop)
        })
        .await
    }

    /// Writes objects as JSON straight into etcd, each under its key.
    pub async fn put_in_etcd(&self, objects: impl Iterator<Item = (String, Value)>) -> Result<()> {
        /// The most that etcd takes in one transaction.
        const BATCH: usize = 128;
        let etcd = self.etcd()?;
        let mut puts = objects.map(|(key, object)| {
            json!({"requestPut": {"key": ByteString(key.into()), "value": ByteString(object.to_string().into())}})
        });
        loop {
            let batch: Vec<_> = puts.by_ref().take(BATCH).collect();
            if batch.is_empty() {
                return Ok(());
            }
            etcd.post("/v3/kv/txn").json(&json!({"success": batch})).send().await?.success()?;
        }
    }

    fn etcd(&self) -> Result<Client> {
        let network = self.private()?.network.namespace_path();
        Ok(Client::plain(None, (Ipv4Addr::LOCALHOST, 2379).into()).inside(network))
    }
}
