//! The answers of the manager's two admission webhooks.

use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse};
use serde_json::{Value, json};

use crate::inject::{self, Settings, Stage};
use crate::policy;
use crate::problem::Problem;

/// A request whose object is kept as it came, with every field.
pub type Request = AdmissionRequest<DynamicObject>;

/// Meshes a pod that asks for it.
pub fn inject(request: &Request, settings: &Settings) -> AdmissionResponse {
    let (mut response, pod) = (AdmissionResponse::from(request), json!(request.object));
    if !inject::is_requested(&pod) {
        return response;
    }
    match inject::inject(pod, settings, Stage::Admission) {
        Ok(injected) => {
            response.warnings = Some(injected.warnings);
            let patch =
                serde_json::from_value(Value::from(injected.patch)).map_err(|error| error.to_string());
            let patched =
                patch.and_then(|patch| response.with_patch(patch).map_err(|error| error.to_string()));
            patched.unwrap_or_else(|error| AdmissionResponse::from(request).deny(error))
        }
        Err(reason) => response.deny(format!("this pod cannot be meshed: {reason}")),
    }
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
