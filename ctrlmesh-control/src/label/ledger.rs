//! How far each resource's labelling has come.
//!
//! It is stored with the webhooks that it depends on, in one object, so the two cannot disagree unnoticed.

use std::collections::{BTreeMap, BTreeSet};

use ctrlmesh_api::resource::keys;
use ctrlmesh_policy::shard::LABELLED_WATCH_SECONDS;
use ctrlmesh_wire::group_resource::GroupResource;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhook, MutatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{Goal, webhooks};

/// The MutatingWebhookConfiguration that the chart makes empty, and the manager fills.
pub const CONFIGURATION: &str = "ctrlmesh-labels";

const VERSION: u32 = 1;
/// For every apiserver to learn of new webhooks, and to finish the writes that it admitted without them.
const SETTLING: SignedDuration = SignedDuration::from_secs(5);
/// For agents to hear that they must stop, and for their last watches that rely on labels to end.
const GRACE: SignedDuration = SignedDuration::from_secs(LABELLED_WATCH_SECONDS as i64 + 300);

/// The resources that have, or may still have, our labels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    version: u32,
    resources: BTreeMap<GroupResource, Stage>,
}

/// Where one resource is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "stage")]
pub enum Stage {
    /// The webhooks label what is written, and the manager the rest.
    Backfill {
        /// When the webhooks were set.
        from: Timestamp,
    },
    /// Agents may rely on the labels.
    Complete {
        /// The `resourceVersion` from which on none is wrong.
        since: u64,
    },
    /// No shard wants the labels. Wrong ones are still kept out, for the watches that have yet to end.
    Removal {
        /// When the last shard stopped wanting them.
        from: Timestamp,
    },
}

/// One walk through all the objects of a resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass {
    /// The stage in which it began.
    pub stage: Stage,
    /// When it began.
    pub began: Timestamp,
    /// How many objects it has looked at.
    pub seen: u64,
    /// How many of them did not meet the goal.
    pub amiss: u64,
    /// The `resourceVersion` of its latest page.
    pub version: u64,
}

impl Stage {
    /// What the objects should have.
    pub fn goal(self) -> Goal {
        if matches!(self, Self::Removal { .. }) { Goal::Unlabelled } else { Goal::Labelled }
    }

    /// From when on a pass that finds nothing amiss ends this stage.
    pub fn ripe_at(self) -> Option<Timestamp> {
        match self {
            Self::Backfill { from } => from.checked_add(SETTLING).ok(),
            Self::Complete { .. } => None,
            Self::Removal { from } => from.checked_add(GRACE).ok(),
        }
    }
}

impl Default for Ledger {
    fn default() -> Self {
        Self { version: VERSION, resources: BTreeMap::new() }
    }
}

impl Ledger {
    /// What `stored` holds. If someone has changed the webhooks, wrong labels may have got in, so all starts anew.
    pub fn read(stored: &MutatingWebhookConfiguration, now: Timestamp) -> Self {
        let ledger =
            stored.annotations().get(keys::LEDGER).and_then(|it| serde_json::from_str::<Self>(it).ok());
        let mut ledger = ledger.filter(|it| it.version == VERSION).unwrap_or_default();
        let expected = ledger.webhooks(&WebhookClientConfig::default());
        if !webhooks::select_alike(&expected, stored.webhooks.as_deref().unwrap_or_default()) {
            for stage in ledger.resources.values_mut().filter(|stage| stage.goal() == Goal::Labelled) {
                *stage = Stage::Backfill { from: now };
            }
        }
        ledger
    }

    /// `stored` with this ledger and its webhooks, which reach the manager as `injector` does. `None` if it has them.
    pub fn write(
        &self,
        stored: &MutatingWebhookConfiguration,
        injector: &WebhookClientConfig,
    ) -> Option<MutatingWebhookConfiguration> {
        let (wanted, present) = (self.webhooks(injector), stored.webhooks.as_deref().unwrap_or_default());
        let text = serde_json::json!(self).to_string();
        let is_current = stored.annotations().get(keys::LEDGER) == Some(&text)
            && webhooks::select_alike(&wanted, present)
            && wanted
                .iter()
                .zip(present)
                .all(|(wanted, present)| wanted.client_config == present.client_config);
        let mut next = MutatingWebhookConfiguration { webhooks: Some(wanted), ..stored.clone() };
        next.annotations_mut().insert(keys::LEDGER.to_owned(), text);
        (!is_current).then_some(next)
    }

    /// Starts on the resources that are newly `wanted`, and starts to undo those that no longer are.
    pub fn want(&mut self, wanted: &BTreeSet<GroupResource>, now: Timestamp) {
        for (resource, stage) in &mut self.resources {
            match (wanted.contains(resource), stage.goal()) {
                (true, Goal::Unlabelled) => *stage = Stage::Backfill { from: now },
                (false, Goal::Labelled) => *stage = Stage::Removal { from: now },
                _ => {}
            }
        }
        for resource in wanted {
            self.resources.entry(resource.clone()).or_insert(Stage::Backfill { from: now });
        }
    }

    /// Takes in a pass that has come to its end.
    pub fn finish(&mut self, resource: &GroupResource, pass: &Pass) {
        let is_proof = self.resources.get(resource) == Some(&pass.stage)
            && pass.amiss == 0
            && pass.stage.ripe_at().is_some_and(|ripe| pass.began >= ripe);
        if is_proof && pass.stage.goal() == Goal::Labelled {
            self.resources.insert(resource.clone(), Stage::Complete { since: pass.version });
        } else if is_proof {
            self.resources.remove(resource);
        }
    }

    /// Where each resource is.
    pub fn stages(&self) -> &BTreeMap<GroupResource, Stage> {
        &self.resources
    }

    fn webhooks(&self, injector: &WebhookClientConfig) -> Vec<MutatingWebhook> {
        let with = |goal| {
            self.resources.iter().filter(|(_, it)| it.goal() == goal).map(|(it, _)| it).collect::<Vec<_>>()
        };
        webhooks::all(&with(Goal::Labelled), &with(Goal::Unlabelled), injector)
    }
}
