//! Reads one rollout from the cluster, and prints it.

use anstyle::Style;
use anyhow::{Context, Result, bail};
use ctrlmesh_api::resource::{ReadingResult, RehearsalResult, RolloutPhase, RolloutStatus, ShardingConfig};
use ctrlmesh_api::root::{self, TargetWorkload};
use ctrlmesh_control::rollout::{
    ManualRolloutCommand, REHEARSAL, RolloutAction, RolloutInputs, RolloutSnapshot, ShardProgress,
    TemplateOrigin,
};
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use ctrlmesh_pod::inject::PodTemplate;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use crate::cluster;
use crate::output::{self, BAD, GOOD, OutputFormat, WARNING, sanitize};
use crate::table::TextTable;

/// One rollout, as `ctrlmesh rollout` shows it.
pub struct RolloutView {
    /// The root ShardingConfig.
    pub root: ShardingConfig,
    /// The root's `status.rollout`. It is empty until the manager has written one.
    pub status: RolloutStatus,
    /// The revision of the workload's template, which the manager may have yet to see.
    template: String,
    shards: Vec<ShardProgress>,
}

impl RolloutView {
    /// Reads the rollout of the root `name`, or else the namespace's only one.
    pub async fn read(client: &Client, namespace: &str, name: Option<&str>) -> Result<Self> {
        let snapshot = cluster::snapshots(client, Some(namespace)).await?.pop().unwrap_or_default();
        let root = pick(&snapshot, name)?;
        let target = root::active_root(root).context("it is not a root")?.target();
        let workload = match target {
            TargetWorkload::StatefulSet(name) => get(client, namespace, "statefulsets", name).await?,
            TargetWorkload::Deployment(name) => get(client, namespace, "deployments", name).await?,
        };
        let mut inputs = RolloutInputs::read(&workload.with_context(|| format!("{target} does not exist"))?);
        for origin in
            RolloutSnapshot::new(&snapshot, root, &inputs).map(|it| it.origins()).unwrap_or_default()
        {
            let found = match &origin {
                TemplateOrigin::ControllerRevision(name) => {
                    get(client, namespace, "controllerrevisions", name).await?
                }
                TemplateOrigin::ReplicaSet(name) => get(client, namespace, "replicasets", name).await?,
            };
            inputs.origins.extend(found.map(|it| (origin, PodTemplate::of(&it))));
        }
        Ok(Self {
            shards: RolloutSnapshot::new(&snapshot, root, &inputs)
                .map(|it| it.progress())
                .unwrap_or_default(),
            status: root.rollout_status().cloned().unwrap_or_default(),
            template: inputs.template.revision().to_owned(),
            root: root.clone(),
        })
    }

    /// Whether the manager has seen the workload's present template.
    fn is_current(&self) -> bool {
        self.template == *self.status.new_revision.as_ref().unwrap_or(&self.status.stable_revision)
    }

    /// The phase, if nothing more will happen without a person.
    pub fn resting_phase(&self) -> Option<RolloutPhase> {
        let rests = match self.status.phase {
            RolloutPhase::Stable => self.shards.iter().all(|it| it.waiting_for.is_none()),
            RolloutPhase::Pending => self.status.is_held_by_rehearsal(),
            phase => matches!(phase, RolloutPhase::AwaitingApproval | RolloutPhase::RolledBack),
        };
        (rests && self.is_current()).then_some(self.status.phase)
    }

    /// The command for the present revision, or an error if the rollout could not carry it out. `action` is called
    /// with the shard whose turn it is.
    pub fn command(&self, action: impl FnOnce(String) -> RolloutAction) -> Result<ManualRolloutCommand> {
        let action = action(self.status.current_shard().unwrap_or(REHEARSAL).to_owned());
        let revision = match &self.status.new_revision {
            Some(revision) if self.is_current() => revision.clone(),
            None if self.is_current() => {
                bail!("no rollout is under way: the template is the stable revision")
            }
            // The manager looks at the template before it looks at a command.
            _ if matches!(action, RolloutAction::Abort | RolloutAction::PromoteFully) => {
                return Ok(ManualRolloutCommand { action, revision: self.template.clone() });
            }
            _ => bail!(
                "the template has changed, and the rollout of revision {} has yet to begin",
                self.template
            ),
        };
        let command = ManualRolloutCommand { action, revision };
        command.why_inapplicable(&self.status).map_or(Ok(command), |why| Err(anyhow::anyhow!(why)))
    }

    /// The phase, and what it waits for.
    pub fn headline(&self) -> String {
        let status = &self.status;
        if !self.is_current() && status.phase != RolloutPhase::RollingBack {
            return format!(
                "{WARNING}Pending{WARNING:#}: the manager has yet to see revision {}",
                self.template
            );
        }
        let style = match status.phase {
            RolloutPhase::Stable => GOOD,
            RolloutPhase::RollingBack | RolloutPhase::RolledBack => BAD,
            _ => WARNING,
        };
        let separator = if status.message.is_empty() { "" } else { ": " };
        format!("{style}{:?}{style:#}{separator}{}", status.phase, sanitize(&status.message))
    }

    /// Prints the phase, each shard and the last check.
    pub fn print(&self, format: OutputFormat) -> Result<()> {
        if format == OutputFormat::Text {
            return output::print(&self.render());
        }
        output::print_json(&json!({
            "namespace": self.root.namespace(), "root": self.root.name_any(), "templateRevision": self.template,
            "rollout": self.root.rollout_status(), "shards": self.shards,
        }))
    }

    fn render(&self) -> String {
        let status = &self.status;
        let mut text = format!("{}\n", self.headline());
        if let Some(failure) = &status.failure {
            text += &format!(
                "Revision {} failed: {}\n",
                sanitize(status.new_revision.as_deref().unwrap_or_default()),
                sanitize(failure)
            );
        }
        if let Some(it) = status.rehearsal.as_ref().filter(|it| it.result != RehearsalResult::Running) {
            text += &format!(
                "Rehearsal: {} to create, {} to change, {} to delete.\n",
                it.create, it.change, it.delete
            );
        }
        let mut shards = TextTable::new(["SHARD", "REVISION", "PODS", "WAITING FOR"]);
        for it in &self.shards {
            let revision = format!(
                "{} ({})",
                it.revision,
                if it.revision == status.stable_revision { "stable" } else { "new" }
            );
            let (style, waiting) =
                it.waiting_for.clone().map_or((Style::new(), "-".to_owned()), |it| (WARNING, it));
            shards
                .row(style, [it.shard.clone(), revision, format!("{}/{}", it.running, it.replicas), waiting]);
        }
        if !self.shards.is_empty() {
            text += &format!("\n{shards}");
        }
        let mut readings = TextTable::new(["METRIC", "LAST CHECK", "VALUE"]);
        for it in &status.checks.readings {
            let style = match it.result {
                ReadingResult::Passed => Style::new(),
                ReadingResult::NoData => WARNING,
                ReadingResult::Failed => BAD,
            };
            let value = it.message.strip_prefix("is ").unwrap_or(&it.message);
            readings.row(style, [it.name.clone(), format!("{:?}", it.result), value.to_owned()]);
        }
        if !status.checks.readings.is_empty() {
            text += &format!("\n{readings}");
        }
        text
    }
}

/// The root `name`, or else the only one that has a rollout.
fn pick<'a>(snapshot: &'a NamespaceSnapshot, name: Option<&str>) -> Result<&'a ShardingConfig> {
    let has_rollout = |it: &ShardingConfig| root::active_root(it).is_some_and(|root| root.rollout.is_some());
    let roots: Vec<_> = snapshot
        .shards
        .iter()
        .filter(|it| has_rollout(&it.resource) || it.resource.rollout_status().is_some())
        .collect();
    let names = roots.iter().map(|it| it.resource.name_any()).collect::<Vec<_>>().join(", ");
    let (namespace, mut named) =
        (&snapshot.name, roots.iter().filter(|it| name.is_none_or(|name| it.resource.name_any() == name)));
    match (named.next(), named.next()) {
        (Some(root), None) => {
            root.valid().with_context(|| sanitize(root.error.as_deref().unwrap_or_default()))
        }
        (Some(_), Some(_)) => {
            bail!("namespace {namespace} has several roots with a rollout; name one of {names}")
        }
        _ if roots.is_empty() => {
            bail!(
                "no ShardingConfig in namespace {namespace} has spec.root.rollout; pick the operator's with -n"
            )
        }
        _ => bail!(
            "namespace {namespace} has no root {:?} with a rollout; it has {names}",
            name.unwrap_or_default()
        ),
    }
}

/// Gets an object of the group `apps`. It is untyped, since a revision is a hash of every field.
async fn get(client: &Client, namespace: &str, resource: &str, name: &str) -> Result<Option<Value>> {
    cluster::get(client, &format!("/apis/apps/v1/namespaces/{namespace}/{resource}/{name}")).await
}
