//! A real Prometheus on a node, with the project's alert rules.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Node;
use crate::process::{RunCommand, ServerProcess};
use crate::sandbox::{self, CHECKOUT};

const PORT: u16 = 9090;

/// Scrapes the chart's pods and evaluates the alert rules every second, until it is dropped.
///
/// Its scenario needs the line `//! Needs: prometheus`.
pub struct Prometheus<'a> {
    node: &'a Node,
    process: ServerProcess,
}

impl<'a> Prometheus<'a> {
    /// The file of alert rules, in the checkout.
    pub const RULES: &'static str = "deploy/monitoring/alerts.yaml";

    /// Where pods on `node` reach it, once it has started.
    pub fn url(node: &Node) -> Result<String> {
        Ok(format!("http://{}:{PORT}", node.cluster.private()?.network.addresses().v4))
    }

    /// Starts it for the managers and the node's agent that run now.
    pub async fn start(node: &'a Node) -> Result<Self> {
        let pods = node.admin().read(format!("/api/v1/namespaces/{}/pods", Node::SYSTEM)).await?;
        let target = |pod: &Value| {
            let labels = json!({"namespace": Node::SYSTEM, "pod": pod["metadata"]["name"]});
            Some(json!({"targets": [format!("{}:5441", pod["status"]["podIP"].as_str()?)], "labels": labels}))
        };
        let targets: Vec<_> = pods["items"].as_array().into_iter().flatten().filter_map(target).collect();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [format!("{CHECKOUT}/{}", Self::RULES)],
            "scrape_configs": [{"job_name": "ctrlmesh", "honor_labels": true, "static_configs": targets}],
        });
        let dir = sandbox::scratch("prometheus")?;
        fs::write(dir.join("prometheus.yml"), config.to_string())?;
        let mut command = node.command("prometheus");
        command.current_dir(&dir).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        let this = Self { node, process: ServerProcess::new("prometheus", &dir) };
        this.process.spawn(command.arg(format!("--web.listen-address=:{PORT}")))?;
        this.process.until("Prometheus is ready", || async { this.read("rules").await.map(drop) }).await?;
        Ok(this)
    }

    /// Every rule, with its `name`, `health` and `alerts`.
    pub async fn rules(&self) -> Result<Vec<Value>> {
        let rules = self.read("rules").await?;
        let groups = rules["groups"].as_array().context("Prometheus lists no groups")?;
        Ok(groups.iter().filter_map(|group| group["rules"].as_array()).flatten().cloned().collect())
    }

    /// The `data` of its answer at `/api/v1/PATH`.
    async fn read(&self, path: &str) -> Result<Value> {
        let url = format!("{}/api/v1/{path}", Self::url(self.node)?);
        let text = self.node.command("curl").args(["--silent", "--show-error", "--fail", &url]).run().await?;
        let mut reply: Value = serde_json::from_str(&text)?;
        ensure!(reply["status"] == "success", "{reply}");
        Ok(reply["data"].take())
    }
}
