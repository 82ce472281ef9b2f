//! The pods and claims that Kubernetes removes when a built-in workload is deleted or scaled down.

use std::ops::Range;

use ctrlmesh_api::resource::keys::POD_TEMPLATE_HASH;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::{LabelSelector, Labels};
use serde::Deserialize;
use serde_json::Value;

use super::prepaid::{KeptPods, PrepaidPods, namespace_digest};
use super::removal::ObjectRemoval;
use super::stored_object::StoredObject;
use crate::breaker::time::EpochTime;

/// How many of a StatefulSet's pods are matched by name. The rest are counted without their names.
const MAX_NAMED_PODS: usize = 5000;

/// A built-in kind whose controller runs pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the Kubernetes kind of that name")]
pub enum WorkloadKind {
    Deployment,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
}

/// The pods and PersistentVolumeClaims that a write removes from a workload.
#[derive(Clone, Debug, Default)]
pub struct WorkloadRemovals {
    /// The pods that the write is charged for.
    pub pods: Vec<ObjectRemoval>,
    /// The PersistentVolumeClaims that are deleted with the pods.
    pub claims: Vec<ObjectRemoval>,
    /// The pods that the operator may go on to delete without paying again.
    pub prepaid: Option<PrepaidPods>,
}

impl WorkloadKind {
    /// The workload that `request` is about, if it is about one.
    pub fn of(request: &RequestInfo) -> Option<Self> {
        Some(match (request.group.as_str(), request.resource.as_str()) {
            ("apps", "deployments") => Self::Deployment,
            ("apps", "replicasets") => Self::ReplicaSet,
            ("", "replicationcontrollers") => Self::ReplicationController,
            ("apps", "statefulsets") => Self::StatefulSet,
            ("apps", "daemonsets") => Self::DaemonSet,
            ("batch", "jobs") => Self::Job,
            ("batch", "cronjobs") => Self::CronJob,
            _ => return None,
        })
    }

    /// The workload that `request` may scale down.
    pub fn scaled_by(request: &RequestInfo) -> Option<Self> {
        let is_edit = matches!(request.verb, Verb::Update | Verb::Patch)
            && matches!(request.subresource.as_str(), "" | "scale");
        Self::of(request).filter(|kind| is_edit && !matches!(kind, Self::DaemonSet | Self::CronJob))
    }

    /// How many pods `object` has. It may be the workload's `Scale`.
    pub fn pods(self, StoredObject { spec, status, .. }: &StoredObject) -> u32 {
        match self {
            Self::DaemonSet => number(&status["currentNumberScheduled"]),
            Self::Job if spec["suspend"] == true => 0,
            Self::Job => number(&status["active"]).min(number(&spec["parallelism"])),
            Self::CronJob => {
                let jobs = u32::try_from(status["active"].as_array().map_or(0, Vec::len)).unwrap_or(u32::MAX);
                jobs.saturating_mul(number(&spec["jobTemplate"]["spec"]["parallelism"]).max(1))
            }
            // A Scale leaves out a zero, and the workloads themselves always have the field.
            _ => number(&spec["replicas"]),
        }
    }

    /// What Kubernetes removes when `request` changes `before` into `after`, or deletes it if there is no `after`.
    /// `deployment` is the one that controls a ReplicaSet, with no replicas if it is gone.
    pub fn shrinkage(
        self,
        request: &RequestInfo,
        before: &StoredObject,
        after: Option<&StoredObject>,
        deployment: Option<&StoredObject>,
    ) -> WorkloadRemovals {
        let removal = |resource: &str, name: String, labels: Option<Labels>, count| {
            let (resource, namespace) = (resource.to_owned(), before.metadata.namespace.clone());
            let cluster = request.cluster.clone();
            let request = RequestInfo { resource, namespace, name, cluster, ..RequestInfo::to(Verb::Delete) };
            ObjectRemoval { labels, count, ..ObjectRemoval::unknown(request) }
        };
        let (has, keeps) = (self.pods(before), after.map_or(0, |it| self.pods(it)));
        let labels = self.pod_labels(before);
        let mut removals = WorkloadRemovals::default();
        let (kept, paid) = if self == Self::StatefulSet {
            // A Scale has only the replicas, so the rest stays as it was.
            let settings = after.filter(|_| request.subresource.is_empty()).unwrap_or(before);
            let (had, kept) = (ordinals(before, has), ordinals(settings, keeps));
            let gone = (had.start..had.end.min(kept.start)).chain(had.start.max(kept.end)..had.end);
            let count = has - had.end.min(kept.end).saturating_sub(had.start.max(kept.start));
            let set = &before.metadata.name;
            let mut pods: Vec<_> = gone.take(MAX_NAMED_PODS).map(|it| (format!("{set}-{it}"), 1)).collect();
            pods.extend(count.checked_sub(MAX_NAMED_PODS as u32).map(|rest| (String::new(), rest)));
            let when = if after.is_some() { "whenScaled" } else { "whenDeleted" };
            for (template, labels) in claim_templates(settings, when) {
                removals.claims.extend(pods.iter().map(|(pod, count)| {
                    let name = if pod.is_empty() { String::new() } else { format!("{template}-{pod}") };
                    removal("persistentvolumeclaims", name, Some(labels.clone()), *count)
                }));
            }
            if request.subresource == "scale" && labels.is_none() && count > 0 {
                // A Scale shows no retention policy. Refusing would stop every autoscaler, and charging nothing would
                // leave the claims unprotected.
                removals.claims.push(removal("persistentvolumeclaims", String::new(), None, count));
            }
            let pods = pods.into_iter().map(|(name, count)| removal("pods", name, labels.clone(), count));
            removals.pods.extend(pods);
            (KeptPods::Ordinals(set.clone(), kept), count)
        } else {
            let (charged, paid) = split_drop(before, has, after.map(|_| keeps), deployment);
            removals.pods.extend((charged > 0).then(|| removal("pods", String::new(), labels, charged)));
            (KeptPods::Count(keeps), paid)
        };
        if let (Some(workload), Some(selector), 1..) = (before.uid(), self.selector(before), paid) {
            let place = namespace_digest(&request.cluster, &before.metadata.namespace);
            removals.prepaid =
                Some(PrepaidPods { workload, place, selector, kept, left: paid, at: EpochTime::ZERO });
        }
        removals
    }

    fn pod_labels(self, object: &StoredObject) -> Option<Labels> {
        let spec = if self == Self::CronJob { &object.spec["jobTemplate"]["spec"] } else { &object.spec };
        spec["template"].is_object().then(|| labels(&spec["template"]["metadata"]["labels"]))
    }

    /// The selector of the pods of `object`, a workload of this kind.
    pub fn selector(self, object: &StoredObject) -> Option<LabelSelector> {
        match (object.status["selector"].as_str(), self) {
            (Some(of_scale), _) => of_scale.parse().ok(),
            (None, Self::ReplicationController) => Some(LabelSelector {
                match_labels: labels(&object.spec["selector"]),
                ..LabelSelector::default()
            }),
            (None, _) => LabelSelector::deserialize(&object.spec["selector"]).ok(),
        }
        .filter(|selector| selector.requirements().next().is_some())
    }
}

/// How many pods a drop from `has` to `keeps` is charged for, and how many then count as paid for.
/// `keeps` is `None` for a delete.
fn split_drop(
    before: &StoredObject,
    has: u32,
    keeps: Option<u32>,
    deployment: Option<&StoredObject>,
) -> (u32, u32) {
    let (is_scaling, keeps) = (keeps.is_some(), keeps.unwrap_or(0));
    let drop = has.saturating_sub(keeps);
    let Some(deployment) = deployment else { return (drop, drop) };
    let wanted = if deployment.is_terminating() { 0 } else { WorkloadKind::Deployment.pods(deployment) };
    if is_scaling && wanted > 0 && template(before) != template(deployment) {
        // The pods of an earlier revision are being replaced, so the Deployment loses none.
        return (0, drop);
    }
    // A ReplicaSet that only follows its Deployment down removes nothing that was not already decided.
    let charged = has.min(wanted).saturating_sub(keeps);
    (charged, charged)
}

/// The pod template, without the label that a Deployment adds for each ReplicaSet.
fn template(object: &StoredObject) -> Value {
    let mut template = object.spec["template"].clone();
    if let Some(labels) = template.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
        labels.remove(POD_TEMPLATE_HASH);
    }
    template
}

fn ordinals(set: &StoredObject, replicas: u32) -> Range<u32> {
    let start = number(&set.spec["ordinals"]["start"]);
    start..start.saturating_add(replicas)
}

/// The name and labels of each claim template, unless the retention policy keeps the claims `when` pods go.
fn claim_templates(set: &StoredObject, when: &str) -> Vec<(String, Labels)> {
    let deletes = set.spec["persistentVolumeClaimRetentionPolicy"][when] == "Delete";
    let templates = set.spec["volumeClaimTemplates"].as_array().filter(|_| deletes).into_iter().flatten();
    let describe = |template: &Value| {
        let mut all = labels(&template["metadata"]["labels"]);
        all.extend(labels(&set.spec["selector"]["matchLabels"]));
        (template["metadata"]["name"].as_str().unwrap_or_default().to_owned(), all)
    };
    templates.map(describe).collect()
}

fn labels(map: &Value) -> Labels {
    Labels::deserialize(map).unwrap_or_default()
}

fn number(value: &Value) -> u32 {
    value.as_u64().map_or(0, |it| u32::try_from(it).unwrap_or(u32::MAX))
}
