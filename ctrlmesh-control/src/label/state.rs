//! Records how far the labelling of each resource has come.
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

use super::goal::DesiredLabelState;
use super::webhooks;

/// The MutatingWebhookConfiguration that the chart makes empty, and the manager fills.
pub const CONFIGURATION: &str = "ctrlmesh-labels";

const VERSION: u32 = 1;
/// How long every apiserver needs to learn of new webhooks, and to finish the writes that it admitted without them.
const WEBHOOK_SETTLE_TIME: SignedDuration = SignedDuration::from_secs(5);
/// How long agents need to learn that they must stop relying on labels, and to end their last watches that do.
const REMOVAL_GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(LABELLED_WATCH_SECONDS as i64 + 300);

/// The stage of each resource that has, or may still have, ctrlmesh's labels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabellingState {
    version: u32,
    resources: BTreeMap<GroupResource, LabellingStage>,
}

/// How far the labelling of one resource has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "stage")]
pub enum LabellingStage {
    /// Entered when a shard first wants the labels, or when someone has changed the webhooks. The webhooks label the
    /// objects that are written, and the manager labels the rest. A pass that finds nothing to change leads to
    /// `Complete`.
    Backfill {
        /// When the webhooks were set.
        from: Timestamp,
    },
    /// Entered once every object has the right labels, so agents may rely on them. It lasts until no shard wants
    /// them, or until someone changes the webhooks.
    Complete {
        /// The `resourceVersion` from which on no label is wrong.
        since: u64,
    },
    /// Entered when no shard wants the labels any more. The manager removes them, while a webhook still keeps wrong
    /// ones out for the watches that have yet to end. A pass that finds none left drops the resource from the state.
    Removal {
        /// When the last shard stopped wanting them.
        from: Timestamp,
    },
}

/// One paginated list of all the objects of a resource, in which the manager corrects their labels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabellingPass {
    /// The resource's stage when the pass began.
    pub stage: LabellingStage,
    /// When the pass began.
    pub began: Timestamp,
    /// How many objects the pass has looked at.
    pub seen: u64,
    /// How many of them did not meet the goal.
    pub amiss: u64,
    /// The `resourceVersion` of the latest page.
    pub version: u64,
}

impl LabellingStage {
    /// Whether the objects should have the labels in this stage.
    pub fn goal(self) -> DesiredLabelState {
        if matches!(self, Self::Removal { .. }) {
            DesiredLabelState::Unlabelled
        } else {
            DesiredLabelState::Labelled
        }
    }

    /// The earliest time at which a pass can begin and, by finding nothing to change, end this stage.
    pub fn earliest_final_pass(self) -> Option<Timestamp> {
        match self {
            Self::Backfill { from } => from.checked_add(WEBHOOK_SETTLE_TIME).ok(),
            Self::Complete { .. } => None,
            Self::Removal { from } => from.checked_add(REMOVAL_GRACE_PERIOD).ok(),
        }
    }
}

impl Default for LabellingState {
    fn default() -> Self {
        Self { version: VERSION, resources: BTreeMap::new() }
    }
}

impl LabellingState {
    /// Reads the state from an annotation of `stored`. If someone has changed the webhooks, wrong labels may have got
    /// in, so every backfill starts again.
    pub fn read(stored: &MutatingWebhookConfiguration, now: Timestamp) -> Self {
        let state = stored
            .annotations()
            .get(keys::LABELLING_STATE)
            .and_then(|it| serde_json::from_str::<Self>(it).ok());
        let mut state = state.filter(|it| it.version == VERSION).unwrap_or_default();
        let expected = state.webhooks(&WebhookClientConfig::default());
        if !webhooks::match_same_writes(&expected, stored.webhooks.as_deref().unwrap_or_default()) {
            for stage in
                state.resources.values_mut().filter(|stage| stage.goal() == DesiredLabelState::Labelled)
            {
                *stage = LabellingStage::Backfill { from: now };
            }
        }
        state
    }

    /// A copy of `stored` that has this state and its webhooks, or `None` if `stored` has them already. The webhooks
    /// reach the manager as `injector` does.
    pub fn write(
        &self,
        stored: &MutatingWebhookConfiguration,
        injector: &WebhookClientConfig,
    ) -> Option<MutatingWebhookConfiguration> {
        let (wanted, present) = (self.webhooks(injector), stored.webhooks.as_deref().unwrap_or_default());
        let text = serde_json::json!(self).to_string();
        let is_current = stored.annotations().get(keys::LABELLING_STATE) == Some(&text)
            && webhooks::match_same_writes(&wanted, present)
            && wanted
                .iter()
                .zip(present)
                .all(|(wanted, present)| wanted.client_config == present.client_config);
        let mut next = MutatingWebhookConfiguration { webhooks: Some(wanted), ..stored.clone() };
        next.annotations_mut().insert(keys::LABELLING_STATE.to_owned(), text);
        (!is_current).then_some(next)
    }

    /// Starts a backfill for each resource that is newly `wanted`, and a removal for each that no longer is.
    pub fn want(&mut self, wanted: &BTreeSet<GroupResource>, now: Timestamp) {
        for (resource, stage) in &mut self.resources {
            match (wanted.contains(resource), stage.goal()) {
                (true, DesiredLabelState::Unlabelled) => *stage = LabellingStage::Backfill { from: now },
                (false, DesiredLabelState::Labelled) => *stage = LabellingStage::Removal { from: now },
                _ => {}
            }
        }
        for resource in wanted {
            self.resources.entry(resource.clone()).or_insert(LabellingStage::Backfill { from: now });
        }
    }

    /// Ends the resource's stage if the finished `pass` began late enough and found nothing to change.
    pub fn finish(&mut self, resource: &GroupResource, pass: &LabellingPass) {
        let is_proof = self.resources.get(resource) == Some(&pass.stage)
            && pass.amiss == 0
            && pass.stage.earliest_final_pass().is_some_and(|earliest| pass.began >= earliest);
        if is_proof && pass.stage.goal() == DesiredLabelState::Labelled {
            self.resources.insert(resource.clone(), LabellingStage::Complete { since: pass.version });
        } else if is_proof {
            self.resources.remove(resource);
        }
    }

    /// The stage of each resource.
    pub fn stages(&self) -> &BTreeMap<GroupResource, LabellingStage> {
        &self.resources
    }

    fn webhooks(&self, injector: &WebhookClientConfig) -> Vec<MutatingWebhook> {
        let with = |goal| {
            self.resources.iter().filter(|(_, it)| it.goal() == goal).map(|(it, _)| it).collect::<Vec<_>>()
        };
        webhooks::all(&with(DesiredLabelState::Labelled), &with(DesiredLabelState::Unlabelled), injector)
    }
}
