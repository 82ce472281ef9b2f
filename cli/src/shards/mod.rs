//! `ctrlmesh shards`: prints which shard owns which namespaces and what its load is, or what an edit would move.

mod objects;
mod view;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueHint};
use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_api::root::{self, TargetWorkload};
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use ctrlmesh_inspect::ownership::{moved_object_buckets, moves, ownerships};
use ctrlmesh_inspect::shard_load::{ObjectCounter, fill_in_requests};
use ctrlmesh_inspect::status::pod_statuses;
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_wire::request::escape;
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::json;

use self::view::ShardTables;
use crate::cluster::{self, NamespaceScopeArgs};
use crate::files;
use crate::output::{self, OutputFormat, WARNING};

/// Show each shard's namespaces and load, or what an edit would move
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
    /// Do not count objects and bytes, which lists every object of the divided resources
    #[arg(long)]
    no_objects: bool,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    #[command(flatten)]
    scope: NamespaceScopeArgs,
}

impl ShardsCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let (client, namespace) = self.scope.connect().await?;
        let mut edit = self.edit(namespace.as_deref())?;
        for config in edit.iter_mut().flat_map(|it| &mut it.shards) {
            follow_workload(&client, config).await?;
        }
        let snapshots = read(&client, namespace.as_deref(), edit.as_ref()).await?;
        let names =
            cluster::list(&Api::<core::Namespace>::all(client.clone()), ListParams::default()).await?;
        let names: Vec<_> = names.iter().map(ResourceExt::name_any).collect();

        let shards = snapshots.iter().flat_map(|snapshot| snapshot.resources().shards).collect();
        let mut resources = PolicyResources { shards, ..PolicyResources::default() };
        let (mut shown, mut moved, mut buckets) = (ownerships(&resources, &names), None, None);
        if let Some(edit) = edit {
            resources = resources.edited(edit);
            let before = std::mem::replace(&mut shown, ownerships(&resources, &names));
            (moved, buckets) = (Some(moves(&before, &shown, &names)), moved_object_buckets(&before, &shown));
        } else {
            shown.iter_mut().for_each(|it| fill_in_requests(it, &snapshots));
        }
        let mut counter = ObjectCounter::new(&resources, &snapshots);
        let uncounted =
            if self.no_objects { Vec::new() } else { objects::count(&client, &mut counter).await };
        shown.iter_mut().for_each(|it| counter.fill_in(it));

        let invalid: Vec<_> =
            snapshots.iter().flat_map(|it| &it.shards).filter_map(|it| it.error.as_ref()).collect();
        if self.output == OutputFormat::Json {
            let all = json!({"operators": shown, "moves": moved, "movedObjectBuckets": buckets, "invalid": invalid, "uncounted": uncounted});
            return output::print_json(&all).map(|()| ExitCode::SUCCESS);
        }
        let (tables, pods) =
            (ShardTables { wide: self.wide }, Vec::from_iter(snapshots.iter().flat_map(pod_statuses)));
        let mut sections: Vec<_> = shown.iter().map(|it| tables.ownership(it, &pods)).collect();
        if sections.is_empty() {
            sections.push(format!("No shard in {}.\n", output::place(namespace.as_deref())));
        }
        let warnings = invalid
            .into_iter()
            .map(|it| ("left out", it))
            .chain(uncounted.iter().map(|it| ("not counted", it)));
        sections.extend(
            warnings.map(|(what, it)| format!("{WARNING}{what}:{WARNING:#} {}\n", output::sanitize(it))),
        );
        sections.extend(moved.map(|moves| tables.moves(&moves, names.len(), buckets)));
        output::print(&sections.join("\n")).map(|()| ExitCode::SUCCESS)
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

/// Gives a root with `followReplicas` the shards that its workload's replicas fill now.
async fn follow_workload(client: &Client, config: &mut ShardingConfig) -> Result<()> {
    let Some(root) = root::active_root(config).filter(|it| it.follows_replicas()) else { return Ok(()) };
    let (resource, name) = match root.target() {
        TargetWorkload::StatefulSet(name) => ("statefulsets", name),
        TargetWorkload::Deployment(name) => ("deployments", name),
    };
    let home = escape(&config.namespace().unwrap_or_default());
    let path = format!("/apis/apps/v1/namespaces/{home}/{resource}/{}", escape(name));
    let Some(workload) = cluster::get(client, &path).await? else {
        bail!(
            "ShardingConfig/{} follows the replicas of {}, which does not exist",
            config.name_any(),
            root.target()
        );
    };
    *config = config.clone().scaled_to(u32::deserialize(&workload["spec"]["replicas"]).unwrap_or(1));
    Ok(())
}
