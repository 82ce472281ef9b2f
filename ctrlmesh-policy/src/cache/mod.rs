//! An agent's copy of its namespace's resources, with the last good version of each.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::{CircuitBreaker, FaultInjection, ShardingConfig, keys};
use ctrlmesh_api::root::migration;
use ctrlmesh_wire::selector::LabelSelector;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::observed::{HeldResource, Kind, Observed, spec_hash};
use crate::resources::Resources;

const VERSION: u32 = 1;

/// The three kinds. It is stored as JSON, and changes only with what an agent acts on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mirror {
    version: u32,
    pub(super) shards: Shelf<ShardingConfig>,
    pub(super) breakers: Shelf<CircuitBreaker>,
    pub(super) faults: Shelf<FaultInjection>,
}

/// The resources of one kind, by name. They are boxed, since the map has room for eleven from the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shelf<R>(BTreeMap<String, Box<Entry<R>>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry<R> {
    /// The latest metadata and status, with the last good spec and its generation.
    observed: Observed<R>,
    /// False if there has been no good spec, so that the one here is the rejected one.
    is_usable: bool,
    /// The latest version, if it is valid alone and was rejected only because it clashes with another resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    clashing: Option<Box<R>>,
}

/// What a watch has learnt.
#[derive(Debug)]
pub enum Change {
    /// These are all the objects.
    Listed(Vec<Value>),
    /// This one is new or was edited.
    Applied(Value),
    /// This one is gone.
    Deleted(Value),
}

impl<R: Kind> Shelf<R> {
    /// Keeps the last good spec in place of one that has an error.
    fn put(&mut self, mut observed: Observed<R>, clashing: Option<Box<R>>) -> Option<Box<Entry<R>>> {
        let name = observed.resource.name_any();
        let mut is_usable = observed.error.is_none();
        if !is_usable && let Some(known) = self.0.get(&name).filter(|known| known.is_usable) {
            *observed.resource.spec_mut() = known.observed.resource.spec().clone();
            observed.resource.meta_mut().generation = known.observed.resource.meta().generation;
            is_usable = true;
        }
        self.0.insert(name, Box::new(Entry { observed, is_usable, clashing }))
    }

    fn usable(&self) -> Vec<R> {
        self.0.values().filter(|entry| entry.is_usable).map(|entry| entry.observed.resource.clone()).collect()
    }

    fn obstacles(&self, only_unsharded: bool) -> impl Iterator<Item = Obstacle> {
        self.0.values().filter(|entry| !entry.is_usable).map(Box::as_ref).filter_map(
            move |Entry { observed, .. }| {
                let is_off = observed.resource.labels().contains_key(keys::DISABLE_BREAKER);
                let reason =
                    format!("it has no valid version of {}", observed.error.as_ref().filter(|_| !is_off)?);
                // If the selector is what is broken, any pod may have been meant.
                let selector = observed.resource.selector().filter(|it| it.is_valid()).cloned();
                Some(Obstacle { selector, only_unsharded, reason })
            },
        )
    }

    fn held(&self, applies: impl Fn(&R) -> bool) -> impl Iterator<Item = HeldResource> {
        let entries =
            self.0.values().filter(move |it| it.observed.error.is_some() || applies(&it.observed.resource));
        entries.map(Box::as_ref).map(|Entry { observed: Observed { resource, error }, is_usable, .. }| {
            HeldResource {
                kind: R::kind(&()).into_owned(),
                name: resource.name_any(),
                uid: resource.uid().unwrap_or_default(),
                generation: resource.meta().generation.filter(|_| *is_usable),
                hash: is_usable.then(|| spec_hash(resource)),
                error: error.clone(),
            }
        })
    }
}

/// Leaves out what changes with every report, which would make each report a new policy for every pod.
fn essentials(object: &Value) -> Value {
    let (metadata, status) = (&object["metadata"], &object["status"]);
    let list = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let reset: BTreeMap<_, _> =
        metadata["annotations"].get(keys::RESET).map(|it| (keys::RESET, it)).into_iter().collect();
    let kept = ["name", "namespace", "uid", "generation", "labels", "deletionTimestamp"];
    let mut kept: BTreeMap<_, _> =
        kept.into_iter().filter_map(|key| Some((key, metadata.get(key)?.clone()))).collect();
    let stable = status["rollout"]["stableRevision"].as_str().unwrap_or_default();
    kept.insert("annotations", serde_json::json!(reset));
    serde_json::json!({
        "metadata": kept,
        // Only the manager refuses a root with no resourceSelector. It may be about to migrate this one, and if it
        // does not, it grants no pod a shard of it.
        "spec": migration::explicit_spec(&object["spec"]),
        "status": {
            "open": list(&status["open"]),
            "webhookShards": list(&status["webhookShards"]),
            "labelled": list(&status["labelled"]),
            "root": {"slots": list(&status["root"]["slots"])},
            "rollout": {"stableRevision": stable},
        },
    })
}

impl Default for Mirror {
    fn default() -> Self {
        Self {
            version: VERSION,
            shards: Shelf::default(),
            breakers: Shelf::default(),
            faults: Shelf::default(),
        }
    }
}

impl Mirror {
    /// Reads the stored form. `None` if it is damaged, or of another format.
    pub fn decode(stored: &[u8]) -> Option<Self> {
        let mut mirror = serde_json::from_slice::<Self>(stored).ok().filter(|it| it.version == VERSION)?;
        mirror.shards.0.values_mut().for_each(|entry| migration::make_explicit(&mut entry.observed.resource));
        Some(mirror)
    }

    /// Takes in a change to the resources of kind `R`.
    pub fn apply<R: Kind>(&mut self, change: Change) {
        let name = |object: &Value| object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let read = |object: &Value| Observed::<R>::read(&essentials(object));
        match change {
            Change::Listed(objects) => {
                R::shelf(self).0.retain(|known, _| objects.iter().any(|object| name(object) == *known));
                objects.iter().for_each(|object| _ = self.put(read(object)));
            }
            Change::Applied(object) => _ = self.put(read(&object)),
            Change::Deleted(object) => drop(R::shelf(self).0.remove(&name(&object))),
        }
        // The change may have ended a clash, and accepting one resource may end another.
        while self.retry::<ShardingConfig>()
            || self.retry::<CircuitBreaker>()
            || self.retry::<FaultInjection>()
        {}
    }

    /// Accepts one resource of kind `R` that no longer clashes. Returns whether there was one.
    fn retry<R: Kind>(&mut self) -> bool {
        let clashing: Vec<_> = R::shelf(self).0.values().filter_map(|entry| entry.clashing.clone()).collect();
        clashing.into_iter().any(|resource| self.put(Observed { resource: *resource, error: None }))
    }

    /// A resource that is valid alone may clash with the others. Then it is the newcomer that is rejected, and this
    /// returns false.
    fn put<R: Kind>(&mut self, observed: Observed<R>) -> bool {
        let previous = R::shelf(self).put(observed.clone(), None);
        if observed.error.is_some() || previous.as_ref().is_some_and(|known| known.observed == observed) {
            return true;
        }
        let problems = self.resources().validate();
        if problems.has_errors() {
            let (shelf, name) = (R::shelf(self), observed.resource.name_any());
            shelf.0.remove(&name);
            shelf.0.extend(previous.map(|known| (name, known)));
            let clashing = Some(Box::new(observed.resource.clone()));
            shelf.put(Observed { error: Some(problems.to_string()), ..observed }, clashing);
        }
        !problems.has_errors()
    }

    /// The last good version of each resource.
    pub fn resources(&self) -> Resources {
        Resources {
            shards: self.shards.usable(),
            breakers: self.breakers.usable(),
            faults: self.faults.usable(),
        }
    }

    /// What to report: the resources that apply to `pod`, which holds `shard`, and every rejected one.
    pub fn held(&self, pod: &PodIdentity, shard: Option<&str>) -> Vec<HeldResource> {
        let shards = self.shards.held(|it| it.metadata.name.as_deref() == shard);
        let breakers = self.breakers.held(|it| !it.is_disabled() && pod.meets(it.selector()));
        let faults = self.faults.held(|it| !it.is_disabled() && pod.meets(it.selector()));
        shards.chain(breakers).chain(faults).collect()
    }

    /// What keeps a pod from starting, whatever the manager says.
    pub fn obstacles(&self) -> Obstacles {
        Obstacles(self.breakers.obstacles(false).chain(self.shards.obstacles(true)).collect())
    }
}

/// Reasons for a pod not to start. They are nothing to one that has started.
#[derive(Debug, Default)]
pub struct Obstacles(Vec<Obstacle>);

#[derive(Debug)]
struct Obstacle {
    selector: Option<LabelSelector>,
    only_unsharded: bool,
    reason: String,
}

impl Obstacles {
    /// Why `pod` must not start with a shard, or without one.
    pub fn against(&self, pod: &PodIdentity, is_unsharded: bool) -> Option<&str> {
        let applies =
            |it: &&Obstacle| (is_unsharded || !it.only_unsharded) && pod.meets(it.selector.as_ref());
        self.0.iter().find(applies).map(|obstacle| obstacle.reason.as_str())
    }
}
