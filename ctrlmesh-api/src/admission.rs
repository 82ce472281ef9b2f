//! The answers of the manager's two admission webhooks.

use k8s_openapi::api::core::v1::Pod;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse};
use serde_json::{Value, json};

use crate::inject::{self, Revision, Settings, Stage};
use crate::manage::MeshedPod;
use crate::policy;
use crate::problem::Problem;

/// A request whose object is kept as it came, with every field.
pub type Request = AdmissionRequest<DynamicObject>;

/// The pod, if it asks to be meshed.
pub fn requesting(request: &Request) -> Option<MeshedPod> {
    let mut metadata = request.object.as_ref()?.metadata.clone();
    metadata.namespace = request.namespace.clone();
    let is_requested = inject::is_requested(&json!({"metadata": metadata}));
    is_requested.then(|| MeshedPod::read(&Pod { metadata, ..Pod::default() }))
}

/// Meshes a pod that asks for it, having given it the `revision` that a rollout has approved.
pub fn inject(request: &Request, settings: &Settings, revision: Option<&Revision>) -> AdmissionResponse {
    let (mut response, mut pod) = (AdmissionResponse::from(request), json!(request.object));
    if !inject::is_requested(&pod) {
        return response;
    }
    let revised = revision.map(|it| it.give(&mut pod)).unwrap_or_default();
    match inject::inject(pod, settings, Stage::Admission) {
        Ok(injected) => {
            response.warnings = Some(injected.warnings);
            patched(request, response, Value::from([revised, injected.patch].concat()))
        }
        Err(reason) => response.deny(format!("this pod cannot be meshed: {reason}")),
    }
}

/// `response` with a JSON patch.
pub(crate) fn patched(request: &Request, response: AdmissionResponse, patch: Value) -> AdmissionResponse {
    let patch = serde_json::from_value(patch).map_err(|error| error.to_string());
    let patched = patch.and_then(|patch| response.with_patch(patch).map_err(|error| error.to_string()));
    patched.unwrap_or_else(|error| AdmissionResponse::from(request).deny(error))
}

/// Holds one of our resources to what `ctrlmesh check` would say of it alone.
pub fn validate(request: &Request) -> AdmissionResponse {
    let (mut response, resource) = (AdmissionResponse::from(request), json!(request.object));
    // A reset, or the garbage collector, must get through to a resource that was stored while nobody checked.
    if request.old_object.as_ref().is_some_and(|old| old.data["spec"] == resource["spec"]) {
        return response;
    }
    let problems =
        policy::load(resource.to_string().as_bytes()).map_or_else(|problems| problems, |it| it.validate());
    let in_place = |problem: &Problem| Problem { object: String::new(), ..problem.clone() }.to_string();
    response.warnings = Some(problems.warnings().map(in_place).collect());
    match problems.errors().map(in_place).collect::<Vec<_>>().as_slice() {
        [] => response,
        errors => response.deny(errors.join("; ")),
    }
}
