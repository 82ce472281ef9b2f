//! Decides which of the resources that an operator watches there is evidence for dividing.
//!
//! Leaving a resource undivided only costs memory. Dividing one that the operator reads across namespaces gives wrong
//! results, perhaps only for objects that do not exist yet. So a resource is divided only if the operator reconciles
//! it, or if owner references, which cannot cross namespaces, tie it to one that is divided.

use std::collections::{BTreeMap, BTreeSet};

use ctrlmesh_api::resource::names::is_builtin_group;
use ctrlmesh_wire::group_resource::GroupResource;
use kube::core::ObjectMeta;

use crate::record::ShadowRecording;

/// Operators read these by reference from other namespaces, so one child among them proves nothing.
const REFERENCED: [&str; 2] = ["configmaps", "secrets"];

/// With fewer objects, where they are says little of where later ones will be.
const MIN_OBJECTS_TO_DIVIDE: usize = 20;

/// What is known of one resource that the operator watches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceEvidence {
    /// Its kind and group, as `StatefulSet.apps`.
    pub kind: String,
    /// Whether its objects are in namespaces.
    pub is_namespaced: bool,
    /// Whether it is a custom resource whose status RBAC lets the operator write.
    pub may_write_status: bool,
    /// Why its objects could not be looked at, if they could not.
    pub unreadable: Option<String>,
    /// How many objects the operator watches in each namespace.
    pub objects: BTreeMap<String, usize>,
    /// The field managers that have written a status.
    status_writers: BTreeSet<String>,
    /// The kinds of its objects' owners.
    owner_kinds: BTreeSet<String>,
    /// Whether any object outside the operator's own namespace has no owner.
    has_unowned: bool,
    /// The field managers that have written such an object.
    unowned_writers: BTreeSet<String>,
}

/// Whether a resource is divided, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceDecision {
    /// Whether each shard sees only its own namespaces of it.
    pub is_divided: bool,
    /// Whether the operator reconciles it. Sharding is of no use unless such a resource is divided.
    pub is_reconciled: bool,
    /// The reason, for a comment.
    pub reason: String,
}

/// The decision on each resource that the operator watches, by its name such as `statefulsets.apps`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Division(pub BTreeMap<String, ResourceDecision>);

impl ResourceEvidence {
    /// The evidence on a resource of which no object has been looked at yet.
    pub fn new(kind: &str, group: &str, is_namespaced: bool) -> Self {
        Self { kind: qualified_kind(kind, group), is_namespaced, ..Self::default() }
    }

    /// Takes one object into account. `own_namespace` is the operator's.
    pub fn add(&mut self, object: &ObjectMeta, own_namespace: &str) {
        let namespace = object.namespace.as_deref().unwrap_or_default();
        *self.objects.entry(namespace.to_owned()).or_default() += 1;
        let on_status = object.managed_fields.iter().flatten().filter(|it| {
            it.subresource.as_deref() == Some("status")
                || it.fields_v1.as_ref().is_some_and(|it| it.0["f:status"].is_object())
        });
        self.status_writers.extend(on_status.filter_map(|it| it.manager.clone()));
        let owners = object.owner_references.as_deref().unwrap_or_default();
        for owner in owners {
            let group = owner.api_version.rsplit_once('/').map_or("", |(group, _)| group);
            self.owner_kinds.insert(qualified_kind(&owner.kind, group));
        }
        if owners.is_empty() && namespace != own_namespace {
            self.has_unowned = true;
            self.unowned_writers
                .extend(object.managed_fields.iter().flatten().filter_map(|it| it.manager.clone()));
        }
    }

    fn is_reconciled(&self, resource: &str, recording: &ShadowRecording) -> bool {
        recording.written.contains_key(&format!("{resource}/status"))
            || self
                .status_writers
                .iter()
                .any(|writer| self.may_write_status || is_operator(writer, recording))
    }
}

impl Division {
    /// The first proposal, from what a shadow has done and what the watched objects show.
    pub fn from_evidence(recording: &ShadowRecording, evidence: &BTreeMap<String, ResourceEvidence>) -> Self {
        let mut division = Self(
            evidence.iter().map(|(name, it)| (name.clone(), first_decision(name, it, recording))).collect(),
        );
        while let Some((name, reason)) = division.next_relative(evidence) {
            division.set(&name, true, reason);
        }
        division
    }

    /// The resources that are divided.
    pub fn divided(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|(_, it)| it.is_divided).map(|(name, _)| name)
    }

    /// Whether shards would have different work to do.
    pub fn is_of_use(&self) -> bool {
        self.0.values().any(|it| it.is_divided && it.is_reconciled)
    }

    /// The namespace that has most of the objects that are reconciled and divided, if there is one. To divide by
    /// namespace would then leave most of the work to one shard.
    pub fn busiest_namespace<'a>(&self, evidence: &'a BTreeMap<String, ResourceEvidence>) -> Option<&'a str> {
        let reconciled = self.0.iter().filter(|(_, it)| it.is_divided && it.is_reconciled);
        let mut counts = BTreeMap::<&str, usize>::new();
        for (namespace, count) in
            reconciled.filter_map(|(name, _)| evidence.get(name)).flat_map(|it| &it.objects)
        {
            *counts.entry(namespace).or_default() += count;
        }
        let total: usize = counts.values().sum();
        let most = counts.into_iter().find(|(_, count)| *count >= MIN_OBJECTS_TO_DIVIDE && 2 * count > total);
        most.map(|(namespace, _)| namespace)
    }

    /// Why dividing by object would go wrong once the operator has work to do, which a plan at rest cannot show.
    pub fn obstacle_by_object(
        &self,
        recording: &ShadowRecording,
        evidence: &BTreeMap<String, ResourceEvidence>,
    ) -> Option<String> {
        let is_custom = |name: &&String| !is_builtin_group(&GroupResource::split(name).group);
        let has_long_chains = self.divided().filter(is_custom).count() > 2;
        let is_divided_kind =
            |kind: &String| self.divided().filter_map(|it| evidence.get(it)).any(|it| it.kind == *kind);
        evidence.iter().find_map(|(name, it)| match self.0.get(name)?.is_reconciled {
            true => (has_long_chains && it.owner_kinds.iter().any(is_divided_kind))
                .then(|| format!("every shard would reconcile all {name}")),
            false => (it.unowned_writers.iter().any(|writer| is_operator(writer, recording)))
                .then(|| format!("the operator writes {name} that have no owner")),
        })
    }

    pub(super) fn set(&mut self, resource: &str, is_divided: bool, reason: String) {
        if let Some(decision) = self.0.get_mut(resource) {
            (decision.is_divided, decision.reason) = (is_divided, reason);
        }
    }

    /// An undivided resource that owns or is owned by a divided one, with the reason to divide it.
    fn next_relative(&self, evidence: &BTreeMap<String, ResourceEvidence>) -> Option<(String, String)> {
        let divided: Vec<_> = self.divided().filter_map(|name| Some((name, evidence.get(name)?))).collect();
        let mut undivided =
            evidence.iter().filter(|(name, it)| it.is_namespaced && divided.iter().all(|it| it.0 != *name));
        undivided.find_map(|(name, own)| {
            let is_referenced = REFERENCED.contains(&name.as_str());
            let parent = divided
                .iter()
                .find(|(_, it)| own.owner_kinds.contains(&it.kind) && !(is_referenced && own.has_unowned));
            let child = divided.iter().find(|(_, it)| it.owner_kinds.contains(&own.kind) && !is_referenced);
            let reason = parent
                .map(|(it, _)| format!("owned by {it}"))
                .or(child.map(|(it, _)| format!("they own {it}")))?;
            Some((name.clone(), reason))
        })
    }
}

fn first_decision(name: &str, evidence: &ResourceEvidence, recording: &ShadowRecording) -> ResourceDecision {
    let is_reconciled = evidence.is_namespaced && evidence.is_reconciled(name, recording);
    let reason = match &evidence.unreadable {
        _ if is_reconciled => "the operator writes their status".to_owned(),
        _ if !evidence.is_namespaced => "cluster-scoped".to_owned(),
        Some(why) => why.clone(),
        None if evidence.objects.is_empty() => {
            "there are none yet, so nothing shows how it uses them".to_owned()
        }
        None => "it may read them across namespaces".to_owned(),
    };
    ResourceDecision { is_divided: is_reconciled, is_reconciled, reason }
}

fn is_operator(field_manager: &str, recording: &ShadowRecording) -> bool {
    recording.programs.iter().any(|it| field_manager.starts_with(it))
}

fn qualified_kind(kind: &str, group: &str) -> String {
    format!("{kind}.{group}")
}
