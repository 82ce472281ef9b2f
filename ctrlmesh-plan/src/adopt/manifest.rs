//! Writes a proposed policy as YAML, with the reason for each part in a comment.

use std::collections::BTreeMap;

use ctrlmesh_api::hash::namespace_labels;
use ctrlmesh_api::resource::{API_VERSION, ShardingConfig, ShardingUnit, keys};
use ctrlmesh_policy::lock::LockResource;
use ctrlmesh_wire::group_resource::GroupResource;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::evidence::{Division, ResourceEvidence};
use crate::compare::ShadowOutcome;
use crate::shadow::OperatorSetup;

/// The least `burst` of the rule on deletes. A larger operator gets a tenth of its objects.
const MIN_DELETE_BURST: usize = 20;
/// What holds data or runs it, and so is guarded whether or not the operator watches it.
const ALWAYS_GUARDED: [&str; 3] = ["persistentvolumeclaims", "pods", "statefulsets.apps"];
/// A child's name adds up to 11 characters to the prefix, and must be a label's value.
const MAX_PREFIX_BYTES: usize = 50;

/// All that a policy for one operator is made from.
pub struct PolicyProposal<'a> {
    /// The operator as it runs today.
    pub setup: &'a OperatorSetup,
    /// Its unsharded shadow.
    pub shadow: &'a ShadowOutcome,
    /// What is known of each resource that it watches.
    pub evidence: &'a BTreeMap<String, ResourceEvidence>,
    /// Which of those are divided.
    pub division: &'a Division,
    /// The number of shards.
    pub shards: u32,
    /// What they divide.
    pub by: ShardingUnit,
}

impl PolicyProposal<'_> {
    /// How many pods each shard gets: a follower too, if the operator has one today and elects a leader.
    pub fn replicas_per_shard(&self) -> u32 {
        let has_lock =
            self.shadow.recording.progress.locks.iter().any(|it| it.is_contended(&self.shadow.pod));
        let has_follower = self.setup.workload["spec"]["replicas"].as_u64().is_some_and(|it| it > 1);
        if has_lock && has_follower { 2 } else { 1 }
    }

    /// The merge patch that meshes the workload, and scales it for the root if it `is_sharded`.
    pub fn workload_patch(&self, is_sharded: bool) -> Value {
        let mut patch = json!({"spec": {"template": {"metadata": {"labels": {keys::ENABLE_PROXY: "true"}}}}});
        if is_sharded {
            patch["spec"]["replicas"] = (self.shards * self.replicas_per_shard()).into();
        }
        patch
    }

    /// The root ShardingConfig.
    pub fn root(&self) -> String {
        let (name, kind) = (self.setup.name(), self.setup.workload["kind"].as_str().unwrap_or_default());
        let prefix = name
            .get(..name.floor_char_boundary(MAX_PREFIX_BYTES))
            .unwrap_or_default()
            .trim_end_matches(['-', '.']);
        let mut lines = self.header("ShardingConfig");
        lines.extend(self.controller());
        lines.extend([
            "  root:".to_owned(),
            format!("    prefix: {}", json!(prefix)),
            format!("    target{kind}: {}", json!(name)),
        ]);
        let by = match self
            .division
            .busiest_namespace(self.evidence)
            .filter(|_| self.by == ShardingUnit::Object)
        {
            Some(namespace) => {
                lines.push(comment(
                    4,
                    &format!("Most objects are in {namespace}, so they are divided one by one."),
                ));
                ", by: Object"
            }
            None => "",
        };
        lines.extend([
            format!(
                "    auto: {{shardingSize: {}, everyShardReplicas: {}, strategy: Consistent{by}}}",
                self.shards,
                self.replicas_per_shard()
            ),
            "    resourceSelector:".to_owned(),
            "      - relateResources:".to_owned(),
        ]);
        for (name, decision) in self.division.0.iter().filter(|(_, it)| it.is_divided) {
            lines.push(comment(10, &format!("{}: {}.", self.size(name), decision.reason)));
            lines.push(format!("          - {{{}}}", resource_fields(name)));
        }
        let undivided: Vec<_> = self.division.0.iter().filter(|(_, it)| !it.is_divided).collect();
        lines.extend((!undivided.is_empty()).then(|| comment(4, "Every shard sees all of these:")));
        lines.extend(
            undivided
                .iter()
                .map(|(name, it)| comment(4, &format!("  {name}, {}: {}.", self.size(name), it.reason))),
        );
        lines.join("\n") + "\n"
    }

    /// The CircuitBreaker.
    pub fn breaker(&self) -> String {
        let own = self
            .division
            .0
            .iter()
            .filter(|(_, it)| it.is_divided || it.is_reconciled)
            .map(|(name, _)| name.as_str());
        let mut guarded: Vec<_> = own.chain(ALWAYS_GUARDED).collect();
        guarded.sort_unstable();
        guarded.dedup();
        let objects: usize =
            guarded.iter().filter_map(|it| self.evidence.get(*it)).flat_map(|it| it.objects.values()).sum();
        let burst = MIN_DELETE_BURST.max(objects / 10);
        let mut lines = self.header("CircuitBreaker");
        lines.extend([
            format!("  selector: {}", self.setup.workload["spec"]["selector"]),
            "  rateLimitings:".to_owned(),
            comment(4, &format!("It opens if a pod removes more than {burst} objects at once, until `ctrlmesh breaker reset`.")),
            "    - name: deletes".to_owned(),
            format!("      bucket: {{burst: {burst}, limit: {}, interval: 1m}}", burst / 4),
            "      resourceRules:".to_owned(),
        ]);
        lines.extend(
            guarded.iter().map(|name| format!("        - {{verbs: [delete], {}}}", resource_fields(name))),
        );
        lines.extend([
            comment(4, "It slows a loop that keeps writing one object, and never opens."),
            "    - name: hot-loops".to_owned(),
            "      triggerPolicy: LimiterOnly".to_owned(),
            "      perObject: true".to_owned(),
            "      bucket: {burst: 100, limit: 5, interval: 1s}".to_owned(),
            "      resourceRules:".to_owned(),
            r#"        - {verbs: [update, patch], apiGroups: ["*"], resources: ["*"]}"#.to_owned(),
        ]);
        lines.join("\n") + "\n"
    }

    /// A comment with each shard's share. `shards` are the root's children, and `shadows` ran them.
    pub fn shares(&self, shards: &[ShardingConfig], shadows: &[ShadowOutcome]) -> String {
        let objects =
            || self.division.divided().filter_map(|it| self.evidence.get(it)).flat_map(|it| &it.objects);
        let bytes = |shadow: &ShadowOutcome| shadow.recording.listed.values().map(|it| it.bytes).sum::<u64>();
        let total: usize = objects().map(|(_, count)| count).sum();
        let mut lines = vec![comment(
            0,
            &format!("Unsharded, the operator lists {}. Each shard's share:", byte_size(bytes(self.shadow))),
        )];
        if self.by == ShardingUnit::Object {
            let share = |(shard, shadow): (&ShardingConfig, _)| {
                comment(0, &format!("  {}: {} listed", shard.name_any(), byte_size(bytes(shadow))))
            };
            lines.extend(shards.iter().zip(shadows).map(share));
            return lines.join("\n") + "\n";
        }
        let mut in_use = 0;
        for (shard, shadow) in shards.iter().zip(shadows) {
            let selector = shard.spec.limits.first().and_then(|it| it.selector.as_ref());
            let is_own =
                |namespace: &str| selector.is_some_and(|it| it.matches(&namespace_labels(namespace)));
            let own: usize =
                objects().filter(|(namespace, _)| is_own(namespace)).map(|(_, count)| count).sum();
            in_use += usize::from(own > 0);
            let share = format!("{own} of {total} divided objects, {} listed", byte_size(bytes(shadow)));
            lines.push(comment(0, &format!("  {}: {share}", shard.name_any())));
        }
        if in_use < 2 {
            lines
                .push(comment(0, "One shard has all of the divided objects, so the plan could show little."));
        }
        lines.join("\n") + "\n"
    }

    fn header(&self, kind: &str) -> Vec<String> {
        let (name, namespace) = (json!(self.setup.name()), json!(self.setup.namespace()));
        vec![
            format!("apiVersion: {API_VERSION}"),
            format!("kind: {kind}"),
            format!("metadata: {{name: {name}, namespace: {namespace}}}"),
            "spec:".to_owned(),
        ]
    }

    fn controller(&self) -> Vec<String> {
        let mut locks: Vec<_> = self
            .shadow
            .recording
            .progress
            .locks
            .iter()
            .filter(|it| it.is_contended(&self.shadow.pod))
            .collect();
        if locks.is_empty() {
            return vec![comment(2, "The operator took no leader lock, so each shard has one pod.")];
        }
        let mut lines = vec!["  controller:".to_owned()];
        if let Some(main) = locks.iter().position(|it| it.resource == LockResource::Leases) {
            lines.push(format!("    leaderElectionName: {}", json!(locks.remove(main).name)));
        }
        lines.extend((!locks.is_empty()).then(|| "    locks:".to_owned()));
        lines.extend(locks.iter().map(|it| format!("      - {}", it.as_entry())));
        lines
    }

    fn size(&self, resource: &str) -> String {
        let bytes = byte_size(self.shadow.recording.listed.get(resource).map_or(0, |it| it.bytes));
        match self.evidence.get(resource).map(|it| it.objects.values().sum::<usize>()) {
            Some(1) => format!("1 object, {bytes}"),
            Some(objects @ 2..) => format!("{objects} objects, {bytes}"),
            _ => bytes,
        }
    }

    /// A comment of `text`, which may come from the cluster, and stays on one line.
    pub fn comment(text: &str) -> String {
        comment(0, text) + "\n"
    }
}

fn comment(indent: usize, text: &str) -> String {
    let breaks_line = |it: char| it.is_control() || matches!(it, '\u{2028}' | '\u{2029}');
    format!("{:indent$}# {}", "", text.replace(breaks_line, " "))
}

fn resource_fields(name: &str) -> String {
    let GroupResource { group, plural } = GroupResource::split(name);
    format!("apiGroups: [{}], resources: [{}]", json!(group), json!(plural))
}

fn byte_size(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1024.0 / 1024.0),
    }
}
