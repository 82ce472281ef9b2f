//! `ctrlmesh status`: prints a row for each meshed pod.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anstyle::Style;
use anyhow::Result;
use clap::Args;
use ctrlmesh_api::resource::WriteMode;
use ctrlmesh_inspect::status::{ClusterReachability, MeshedPodStatus, PolicySyncState, pod_statuses};
use serde_json::json;

use crate::cluster::{self, NamespaceScopeArgs};
use crate::output::{self, BAD, OutputFormat, WARNING, sanitize};
use crate::table::TextTable;

/// Show each meshed pod's shard, leadership, backend, policy and breakers, and the clusters that it drives
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh status -n operators
  ctrlmesh status -A -o json")]
pub struct StatusCommand {
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    #[command(flatten)]
    scope: NamespaceScopeArgs,
}

impl StatusCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let (client, namespace) = self.scope.connect().await?;
        let snapshots = cluster::snapshots(&client, namespace.as_deref()).await?;
        let pods: Vec<_> = snapshots.iter().flat_map(pod_statuses).collect();
        match self.output {
            OutputFormat::Json => output::print_json(&json!({"pods": pods}))?,
            OutputFormat::Text if pods.is_empty() => {
                let place = output::place(namespace.as_deref());
                output::print(&format!(
                    "No meshed pod in {place}. `ctrlmesh doctor` looks for the cause.\n"
                ))?;
            }
            OutputFormat::Text => output::print(&render(&pods, namespace.is_none()))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn render(pods: &[MeshedPodStatus], with_namespaces: bool) -> String {
    let mut table = TextTable::new(["POD", "SHARD", "LEADER", "BACKEND", "POLICY", "WRITES", "BREAKERS"]);
    let mut reasons = String::new();
    for it in pods {
        let name = if with_namespaces { format!("{}/{}", it.namespace, it.pod) } else { it.pod.clone() };
        for reason in it.reason.iter().chain(&it.unenforced_rules).chain(&it.lock_contention).chain(&it.stuck)
        {
            reasons += &format!("\n{name}: {}", sanitize(reason));
        }
        let cell = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
        let cells = [
            Some(name),
            it.shard.clone(),
            it.leader.map(|leads| if leads { "yes" } else { "no" }.to_owned()),
            it.backend.map(|backend| backend.to_string()),
            Some(format!("{:?}", it.policy)),
            it.writes.map(|writes| format!("{writes:?}")),
            breakers(it),
        ];
        table.row(style(it), cells.map(cell));
    }
    format!("{table}{}{reasons}{}", clusters(pods), if reasons.is_empty() { "" } else { "\n" })
}

/// The cell that sums up a pod's enforced rules, and then those under Audit.
fn breakers(pod: &MeshedPodStatus) -> Option<String> {
    let closed = pod.rules - pod.audit_rules;
    let enforced = match pod.open.is_empty() {
        true => (closed > 0).then(|| format!("{closed} closed")),
        false => Some(format!("open: {}", pod.open.join(", "))),
    };
    let audited = match pod.audit_open.is_empty() {
        true => (pod.audit_rules > 0).then(|| format!("{} in audit", pod.audit_rules)),
        false => Some(format!("audit would open: {}", pod.audit_open.join(", "))),
    };
    [enforced, audited].into_iter().flatten().reduce(|enforced, audited| format!("{enforced}; {audited}"))
}

/// A line for each cluster, and another wherever pods disagree about it.
fn clusters(pods: &[MeshedPodStatus]) -> String {
    let mut views = BTreeMap::<_, Vec<(&MeshedPodStatus, &ClusterReachability)>>::new();
    for pod in pods {
        for it in &pod.clusters {
            views.entry((&it.name, &pod.namespace, !it.reachable)).or_default().push((pod, it));
        }
    }
    let mut table = TextTable::new(["CLUSTER", "REACHABLE", "VERSION", "DISTRIBUTION", "PODS"]);
    let mut reasons = String::new();
    for ((name, namespace, is_down), views) in &views {
        let known = views.iter().find_map(|(_, it)| it.version.as_deref().zip(it.distribution));
        let (version, distribution) = known.unwrap_or(("-", "-"));
        let pods = format!("{} in {namespace}", views.len());
        let cells = [name.as_str(), if *is_down { "no" } else { "yes" }, version, distribution, &pods]
            .map(|it| sanitize(it).to_string());
        table.row(if *is_down { BAD } else { Style::new() }, cells);
        if let Some((pod, reason)) = views.iter().find_map(|(pod, it)| Some((&pod.pod, it.reason.as_ref()?)))
        {
            reasons += &format!("\n{pod} cannot reach {}: {}\n", sanitize(name), sanitize(reason));
        }
    }
    if views.is_empty() { String::new() } else { format!("\n{table}{reasons}") }
}

fn style(pod: &MeshedPodStatus) -> Style {
    match (pod.policy, pod.writes) {
        (PolicySyncState::NotReady | PolicySyncState::NoReport, _) => BAD,
        _ if !pod.open.is_empty() || pod.lock_contention.is_some() || !pod.stuck.is_empty() => BAD,
        (PolicySyncState::InSync, Some(WriteMode::Allowed)) => Style::new(),
        _ => WARNING,
    }
}
