//! The ControllerRevisions in which a rollout stores the templates of its stable and its new revision.
//!
//! It keeps its own because those of Kubernetes are pruned, and a paused Deployment has none for its present template.

use std::collections::BTreeSet;

use ctrlmesh_api::resource::{RolloutStatus, keys};
use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::runtime::RawExtension;
use kube::ResourceExt;

use super::inputs::TemplateOrigin;
use super::snapshot::RolloutSnapshot;
use crate::snapshot::MANAGED_BY;

impl RolloutSnapshot<'_> {
    /// The objects that hold the templates of the pods which were made before there was a rollout.
    pub fn origins(&self) -> BTreeSet<TemplateOrigin> {
        let unlabelled = self.pods().filter(|pod| !pod.identity.labels.contains_key(keys::REVISION));
        unlabelled.filter_map(TemplateOrigin::of).collect()
    }

    /// The ControllerRevisions to create before `status` is written, since the injector acts on the status at once.
    pub fn revisions_to_store(&self, status: &RolloutStatus) -> Vec<ControllerRevision> {
        let missing = needed(status).filter(|it| !self.inputs.stored.contains(*it));
        let stored = missing.filter_map(|it| self.inputs.known(it)).map(|template| {
            let root = self.config.name_any();
            let labels =
                [MANAGED_BY, (keys::ROLLOUT_OF, root.as_str()), (keys::REVISION, template.revision())]
                    .map(|(key, value)| (key.to_owned(), value.to_owned()));
            let metadata = ObjectMeta {
                labels: Some(labels.into()),
                // The owner is not the root, so that a root which is deleted and put back still finds the templates
                // that the pods run.
                owner_references: Some(vec![self.inputs.owner.clone()]),
                ..self.stored(template.revision())
            };
            ControllerRevision { metadata, data: Some(RawExtension(template.stored())), ..Default::default() }
        });
        stored.collect()
    }

    /// The ControllerRevisions that may be deleted once `status` is stored.
    pub fn obsolete_revisions(&self, status: &RolloutStatus) -> Vec<ControllerRevision> {
        let is_needed = |revision: &String| {
            needed(status).any(|it| it == revision)
                || self.pods().any(|pod| pod.identity.labels.get(keys::REVISION) == Some(revision))
        };
        let spent = self.inputs.stored.iter().filter(|it| !is_needed(it));
        spent.map(|it| ControllerRevision { metadata: self.stored(it), ..Default::default() }).collect()
    }

    fn stored(&self, revision: &str) -> ObjectMeta {
        let name = stored_name(&self.config.name_any(), revision);
        ObjectMeta { namespace: self.config.namespace(), name: Some(name), ..ObjectMeta::default() }
    }
}

fn needed(status: &RolloutStatus) -> impl Iterator<Item = &String> {
    status.new_revision.iter().chain([&status.stable_revision])
}

/// The name of the ControllerRevision in which the root `root` keeps the template of `revision`.
pub fn stored_name(root: &str, revision: &str) -> String {
    format!("ctrlmesh-{root}-{revision}")
}
