//! The admission webhooks that keep labels right, and their answers.
//!
//! A write must not need the manager. So the webhook that fills labels in is skipped when it does not answer, and
//! the one that must answer is called only for the rare write that could bring in a wrong label.

use ctrlmesh_api::hash::LABEL_KEYS;
use ctrlmesh_api::resource::{GROUP, keys};
use ctrlmesh_wire::group_resource::GroupResource;
use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MutatingWebhook, RuleWithOperations, WebhookClientConfig,
};
use kube::ResourceExt;
use kube::core::admission::AdmissionResponse;
use serde_json::json;

use super::goal::DesiredLabelState;
use crate::admission::{UntypedAdmissionRequest, at_path, patched};

/// Where the manager answers for [`DesiredLabelState::Labelled`].
pub const LABEL_PATH: &str = "/label";
/// Where the manager answers for [`DesiredLabelState::Unlabelled`].
pub const UNLABEL_PATH: &str = "/unlabel";

/// The `failurePolicy` and `timeoutSeconds` of a webhook that must answer.
const REQUIRED: (&str, i32) = ("Fail", 10);
/// The `failurePolicy` and `timeoutSeconds` of a webhook that is skipped when the manager is down.
const OPTIONAL: (&str, i32) = ("Ignore", 2);

/// Makes the object that is being written meet `goal`.
pub fn admit(request: &UntypedAdmissionRequest, goal: DesiredLabelState) -> AdmissionResponse {
    let response = AdmissionResponse::from(request);
    let (Some(object), Some(namespace)) = (&request.object, &request.namespace) else { return response };
    let changes = goal.changes(namespace, object.labels());
    if changes.is_empty() {
        return response;
    }
    let start =
        object.labels().is_empty().then(|| json!({"op": "add", "path": "/metadata/labels", "value": {}}));
    let changes = changes.into_iter().map(|(key, value)| {
        let path = format!("/metadata/labels/{}", key.replace('/', "~1"));
        value.map_or_else(
            || json!({"op": "remove", "path": path}),
            |it| json!({"op": "add", "path": path, "value": it}),
        )
    });
    patched(request, response, start.into_iter().chain(changes).collect())
}

/// The webhooks for these resources. The required ones come first, because they would take the labels that `fill`
/// adds for a change.
pub(super) fn all(
    labelled: &[&GroupResource],
    unlabelled: &[&GroupResource],
    injector: &WebhookClientConfig,
) -> Vec<MutatingWebhook> {
    let webhooks = [
        ("guard", labelled, LABEL_PATH, REQUIRED, may_be_wrong()),
        ("unlabel", unlabelled, UNLABEL_PATH, REQUIRED, may_be_wrong()),
        ("fill", labelled, LABEL_PATH, OPTIONAL, may_be_missing()),
    ];
    let needed = webhooks.into_iter().filter(|(_, resources, ..)| !resources.is_empty());
    let needed = needed.map(|(name, resources, path, need, expression)| MutatingWebhook {
        name: format!("{name}.labels.{GROUP}"),
        client_config: at_path(injector.clone(), path),
        rules: Some(resources.iter().map(|it| rule(it, need == REQUIRED)).collect()),
        match_conditions: Some(vec![MatchCondition { name: name.to_owned(), expression }]),
        failure_policy: Some(need.0.to_owned()),
        // A later webhook may bring labels too.
        reinvocation_policy: Some("IfNeeded".to_owned()),
        timeout_seconds: Some(need.1),
        admission_review_versions: vec!["v1".to_owned()],
        side_effects: "None".to_owned(),
        ..MutatingWebhook::default()
    });
    needed.collect()
}

/// Whether both lists of webhooks are called for the same writes. Selectors are not compared, because a managed
/// cluster may add its own.
pub(super) fn match_same_writes(these: &[MutatingWebhook], those: &[MutatingWebhook]) -> bool {
    let matching_fields =
        |it: &MutatingWebhook| json!([it.name, it.rules, it.match_conditions, it.failure_policy]);
    these.iter().map(matching_fields).eq(those.iter().map(matching_fields))
}

/// A CEL expression that matches a create whose labels come from another namespace, or an update that gives one of
/// them a new value.
fn may_be_wrong() -> String {
    let (keys, namespace) = (json!(LABEL_KEYS), keys::NAMESPACE);
    let (new, old) = ("object.metadata.labels", "oldObject.metadata.labels");
    format!(
        "has({new}) && {keys}.exists(key, key in {new} && !(request.operation == 'CREATE' \
         ? '{namespace}' in {new} && {new}['{namespace}'] == request.namespace \
         : has({old}) && key in {old} && {old}[key] == {new}[key]))"
    )
}

/// A CEL expression that matches every create, and an update of an object that lacks one of the labels.
fn may_be_missing() -> String {
    let (keys, new) = (json!(LABEL_KEYS), "object.metadata.labels");
    format!("request.operation == 'CREATE' || !has({new}) || !{keys}.all(key, key in {new})")
}

/// The rule for writes to `resource`. `with_status` adds its status, through which some built-in resources take new
/// labels.
fn rule(resource: &GroupResource, with_status: bool) -> RuleWithOperations {
    let status = with_status.then(|| format!("{}/status", resource.plural));
    RuleWithOperations {
        api_groups: Some(vec![resource.group.clone()]),
        api_versions: Some(vec!["*".to_owned()]),
        resources: Some([resource.plural.clone()].into_iter().chain(status).collect()),
        operations: Some(vec!["CREATE".to_owned(), "UPDATE".to_owned()]),
        scope: Some("Namespaced".to_owned()),
    }
}
