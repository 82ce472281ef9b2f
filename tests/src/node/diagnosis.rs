//! Collects logs, events and pods for the report of a failed scenario.

use std::fs;
use std::path::{Path, PathBuf};

use super::Node;
use super::log_tail::{section, tail};
use crate::process::RunCommand;

const QUERIES: [&[&str]; 2] = [
    &[
        "get",
        "events",
        "--all-namespaces",
        "--sort-by=.lastTimestamp",
        "--field-selector=reason!=MissingClusterDNS",
    ],
    &["get", "pods", "--all-namespaces", "--output=wide"],
];

impl Node {
    /// The ends of the daemons' and containers' logs, the latest events, and the pods.
    pub async fn diagnosis(&self) -> String {
        let mut report = self.processes.logs();
        // From the files, which are there even if the apiserver or the kubelet is not.
        let logs = self.host_path("/var/log/pods");
        for log in entries(&logs).iter().flat_map(|pod| entries(pod)).flat_map(|it| entries(&it)) {
            report += &tail(&log.strip_prefix(&logs).unwrap_or(&log).to_string_lossy(), &log, 30);
        }
        for query in QUERIES {
            let answer = self.command("kubectl").args(query).arg("--request-timeout=20s").run().await;
            let answer = answer.unwrap_or_else(|error| format!("{error:#}"));
            report += &section(&format!("kubectl {}", query.join(" ")), &answer, 80);
        }
        report
    }
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.path()).collect();
    paths.sort();
    paths
}
