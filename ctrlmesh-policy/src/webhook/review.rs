//! Reads just enough of an AdmissionReview to tell which shard its object is in.

use ctrlmesh_wire::owner::OwnerRef;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::Labels;
use serde::Deserialize;

use crate::shard::Shard;

/// The object that an AdmissionReview is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReviewedObject {
    /// The object, as a write to it.
    pub object: RequestInfo,
    /// The object's labels, unless the review is of a subresource that shows neither those nor its owner.
    labels: Option<Labels>,
    owner: Option<OwnerRef>,
}

#[derive(Deserialize)]
struct AdmissionReviewBody {
    kind: String,
    request: AdmissionRequestFields,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct AdmissionRequestFields {
    resource: ReviewedResource,
    sub_resource: String,
    namespace: String,
    name: String,
    object: Option<ObjectWithMetadata>,
    old_object: Option<ObjectWithMetadata>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReviewedResource {
    group: String,
    version: String,
    resource: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectWithMetadata {
    metadata: ReviewedMetadata,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ReviewedMetadata {
    name: String,
    labels: Option<Labels>,
    owner_references: Option<Vec<OwnerRef>>,
}

impl ReviewedObject {
    /// Parses an AdmissionReview. `None` for any other body, such as a ConversionReview.
    pub fn read(body: &[u8]) -> Option<Self> {
        let AdmissionReviewBody { kind, request } = serde_json::from_slice(body).ok()?;
        let AdmissionRequestFields {
            resource: ReviewedResource { group, version, resource },
            sub_resource,
            namespace,
            mut name,
            ..
        } = request;
        // An object that is being relabelled or adopted is still its old shard's.
        let metadata = request.old_object.or(request.object).map(|it| it.metadata);
        if name.is_empty() {
            name = metadata.as_ref().map(|it| it.name.clone()).unwrap_or_default();
        }
        let (labels, owners) = metadata
            .filter(|_| matches!(sub_resource.as_str(), "" | "status"))
            .map(|it| (it.labels.unwrap_or_default(), it.owner_references))
            .unzip();
        let owner = OwnerRef::main(owners.flatten().unwrap_or_default());
        let object =
            RequestInfo { group, version, resource, namespace, name, ..RequestInfo::to(Verb::Update) };
        (kind == "AdmissionReview").then_some(Self { object, labels, owner })
    }

    /// Whether the object is in `shard`. `None` if every shard sees it, or there is no telling.
    pub fn is_in(&self, shard: &Shard) -> Option<bool> {
        let RequestInfo { namespace, name, .. } = &self.object;
        let view = shard.view(&self.object);
        let is_keyed_by_name = namespace.is_empty() || self.object.is("", "namespaces");
        if view.is_shared(namespace, name) || is_keyed_by_name && name.is_empty() {
            return None;
        }
        if !view.sees(namespace, name) {
            return Some(false);
        }
        if view.divides_objects() && !is_keyed_by_name {
            // Without the object's owner, or a name that is yet to be generated, its bucket is not known.
            let is_known = self.labels.is_some() || !view.depends_on_owners();
            view.hiding_name(name, self.owner.as_ref()).filter(|it| is_known && !it.is_empty())?;
            if !view.sees_object(namespace, name, self.owner.as_ref()) {
                return Some(false);
            }
        }
        match &self.labels {
            Some(labels) => Some(view.takes_labels(labels)),
            None => view.label_selector().is_none().then_some(true),
        }
    }
}
