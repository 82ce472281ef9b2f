//! `ctrlmesh shards`: prints which shard owns which namespaces, or what an edit would move.

use std::path::PathBuf;
use std::process::ExitCode;

use anstyle::Style;
use anyhow::{Result, bail, ensure};
use clap::{Args, ValueHint};
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use ctrlmesh_inspect::ownership::{NamespaceMove, NamespaceOwnership, ShardNamespaces, moves, ownerships};
use ctrlmesh_inspect::status::{MeshedPodStatus, pod_statuses};
use ctrlmesh_policy::resources::PolicyResources;
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::cluster::{self, NamespaceScopeArgs};
use crate::files;
use crate::output::{self, BAD, OutputFormat, STRONG, WARNING, count};
use crate::table::TextTable;

/// The width of the largest shard's bar, in characters.
const BAR: usize = 20;
/// How many names of a list are shown without `--wide`.
const SAMPLE: usize = 3;

/// Show which shard owns which of the cluster's namespaces, or what an edit would move
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh shards -n operators
  ctrlmesh shards -A --wide
  ctrlmesh shards -f root.yaml")]
pub struct ShardsCommand {
    /// Preview this policy file or folder, and apply nothing; - is standard input. May be repeated
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::AnyPath)]
    filename: Vec<PathBuf>,
    /// Name every namespace, and not just the first few
    #[arg(short, long)]
    wide: bool,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    #[command(flatten)]
    scope: NamespaceScopeArgs,
}

impl ShardsCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let (client, namespace) = self.scope.connect().await?;
        let edit = self.edit(namespace.as_deref())?;
        let snapshots = read(&client, namespace.as_deref(), edit.as_ref()).await?;
        let names = cluster::list(&Api::<core::Namespace>::all(client), ListParams::default()).await?;
        let names: Vec<_> = names.iter().map(ResourceExt::name_any).collect();

        let shards = snapshots.iter().flat_map(|snapshot| snapshot.resources().shards).collect();
        let present = PolicyResources { shards, ..PolicyResources::default() };
        let before = ownerships(&present, &names);
        let after = edit.map(|edit| ownerships(&present.edited(edit), &names));
        let moves = after.as_ref().map(|after| moves(&before, after, &names));
        let shown = after.unwrap_or(before);
        let invalid: Vec<_> =
            snapshots.iter().flat_map(|it| &it.shards).filter_map(|it| it.error.as_ref()).collect();
        if self.output == OutputFormat::Json {
            output::print_json(&json!({"operators": shown, "moves": moves, "invalid": invalid}))?;
            return Ok(ExitCode::SUCCESS);
        }
        let pods: Vec<_> = snapshots.iter().flat_map(pod_statuses).collect();
        let mut sections: Vec<_> = shown.iter().map(|it| self.ownership(it, &pods)).collect();
        if sections.is_empty() {
            sections.push(format!("No shard in {}.\n", output::place(namespace.as_deref())));
        }
        sections.extend(
            invalid.iter().map(|it| format!("{WARNING}left out:{WARNING:#} {}\n", output::sanitize(it))),
        );
        sections.extend(moves.map(|moves| self.moves(&moves, names.len())));
        output::print(&sections.join("\n"))?;
        Ok(ExitCode::SUCCESS)
    }

    /// The ShardingConfigs of the files, each in the namespace to which kubectl would apply it.
    fn edit(&self, namespace: Option<&str>) -> Result<Option<PolicyResources>> {
        if self.filename.is_empty() {
            return Ok(None);
        }
        let shards = files::resources(&self.filename)?.shards;
        ensure!(!shards.is_empty(), "there is no ShardingConfig to preview in that");
        let edit = PolicyResources { shards, ..PolicyResources::default() }
            .with_default_namespace(namespace.unwrap_or_default());
        let asked = self.scope.connection.namespace.as_ref().filter(|_| namespace.is_some());
        for shard in &edit.shards {
            match (shard.name_any(), shard.namespace(), asked) {
                (name, None, _) => bail!("ShardingConfig/{name} names no namespace; use -n in place of -A"),
                (name, Some(own), Some(asked)) if own != *asked => {
                    bail!("ShardingConfig/{name} is for namespace {own}, not {asked}; leave out -n")
                }
                _ => {}
            }
        }
        Ok(Some(edit))
    }

    fn ownership(&self, ownership: &NamespaceOwnership, pods: &[MeshedPodStatus]) -> String {
        let NamespaceOwnership { namespace, operator, shards, unowned, contested } = ownership;
        let size = |shard: &ShardNamespaces| shard.owns.len() + shard.partly.len();
        let largest = shards.iter().map(size).max().unwrap_or(0).max(1);
        let mut table = TextTable::new(["SHARD", "PODS", "COUNT", "BALANCE", "NAMESPACES"]);
        for shard in shards {
            let holders =
                pods.iter().filter(|it| it.namespace == *namespace && it.shard.as_ref() == Some(&shard.name));
            let holders = holders.count();
            let partly = shard.partly.iter().map(|it| format!("{it} (partly)"));
            let names = self.sample(&shard.owns.iter().cloned().chain(partly).collect::<Vec<_>>());
            let bar = "█".repeat((size(shard) * BAR).div_ceil(largest));
            let style = if holders == 0 { WARNING } else { Style::new() };
            table.row(style, [shard.name.clone(), holders.to_string(), size(shard).to_string(), bar, names]);
        }
        let separator = if operator.is_empty() { "" } else { ", " };
        let mut text = format!(
            "{STRONG}namespace {namespace}{separator}{}{STRONG:#}\n{table}",
            output::sanitize(operator)
        );
        for (style, what, names) in [(WARNING, "in no shard", unowned), (BAD, "in several shards", contested)]
        {
            if !names.is_empty() {
                text += &format!(
                    "{style}{} {what}:{style:#} {}\n",
                    count(names.len(), "namespace"),
                    self.sample(names)
                );
            }
        }
        text
    }

    fn moves(&self, moves: &[NamespaceMove], total: usize) -> String {
        let mut table = TextTable::new(["FROM", "TO", "COUNT", "NAMESPACES"]);
        for NamespaceMove { from, to, namespaces } in moves {
            let [from, to] = [from, to].map(|it| if it.is_empty() { "-".to_owned() } else { it.join(", ") });
            table.row(Style::new(), [from, to, namespaces.len().to_string(), self.sample(namespaces)]);
        }
        let moved: usize = moves.iter().map(|it| it.namespaces.len()).sum();
        let table = if moved == 0 { String::new() } else { table.to_string() };
        format!(
            "{STRONG}{moved} of {} would move.{STRONG:#} Nothing was applied.\n{table}",
            count(total, "namespace")
        )
    }

    fn sample(&self, names: &[String]) -> String {
        match names.split_at_checked(SAMPLE).filter(|(_, rest)| !self.wide && !rest.is_empty()) {
            Some((first, rest)) => format!("{} and {} more", first.join(", "), rest.len()),
            None => names.join(", "),
        }
    }
}

/// Reads the namespaces to show. For a preview, those are the ones that its files are for.
async fn read(
    client: &Client,
    namespace: Option<&str>,
    edit: Option<&PolicyResources>,
) -> Result<Vec<NamespaceSnapshot>> {
    let Some(edit) = edit.filter(|_| namespace.is_some()) else {
        return cluster::snapshots(client, namespace).await;
    };
    let mut snapshots = Vec::new();
    for home in edit.namespaces() {
        snapshots.extend(cluster::snapshots(client, Some(home)).await?);
    }
    Ok(snapshots)
}
