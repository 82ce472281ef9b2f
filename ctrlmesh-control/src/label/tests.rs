//! Tests of the labelling stages, the webhooks' patches and the status.

use ctrlmesh_api::hash::namespace_labels;
use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::{ShardingConfig, keys};
use ctrlmesh_policy::CompiledPolicy;
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_wire::group_resource::GroupResource;
use ctrlmesh_wire::selector::Labels;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, WebhookClientConfig};
use k8s_openapi::jiff::Timestamp;
use kube::core::DynamicObject;
use kube::core::admission::AdmissionReview;
use serde_json::{Value, json};

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn pods() -> GroupResource {
    "pods".parse().unwrap()
}

/// Ends a pass that began at `second` and found `amiss` objects to change, and returns the resulting stage.
fn pass(state: &mut LabellingState, second: i64, amiss: u64) -> Option<LabellingStage> {
    let stage = state.stages()[&pods()];
    state.finish(&pods(), &LabellingPass { stage, began: at(second), seen: 9, amiss, version: 42 });
    state.stages().get(&pods()).copied()
}

fn complete() -> LabellingState {
    let mut state = LabellingState::default();
    state.want(&[pods()].into(), at(0));
    assert_eq!(pass(&mut state, 5, 0), Some(LabellingStage::Complete { since: 42 }));
    state
}

#[test]
fn only_a_clean_pass_under_settled_webhooks_completes_a_backfill() {
    let (mut state, backfill) = (LabellingState::default(), LabellingStage::Backfill { from: at(0) });
    state.want(&[pods()].into(), at(0));
    assert_eq!(pass(&mut state, 4, 0), Some(backfill));
    assert_eq!(pass(&mut state, 9, 1), Some(backfill));

    state.want(&[].into(), at(10));
    state.want(&[pods()].into(), at(11));
    state.finish(&pods(), &LabellingPass { stage: backfill, began: at(9), seen: 9, amiss: 0, version: 42 });
    assert_eq!(
        state.stages()[&pods()],
        LabellingStage::Backfill { from: at(11) },
        "that pass saw labels being removed"
    );
}

#[test]
fn the_required_webhook_outlasts_the_last_watch_that_relies_on_labels() {
    let (mut state, removal) = (complete(), Some(LabellingStage::Removal { from: at(100) }));
    state.want(&[].into(), at(100));
    let stored =
        state.write(&MutatingWebhookConfiguration::default(), &WebhookClientConfig::default()).unwrap();
    let webhooks = json!(stored.webhooks);
    assert_eq!((&webhooks[0]["failurePolicy"], &webhooks[1]), (&json!("Fail"), &Value::Null));
    assert_eq!(pass(&mut state, 100 + ctrlmesh_policy::shard::LABELLED_WATCH_SECONDS as i64, 0), removal);
    assert_eq!(pass(&mut state, 1000, 1), removal);
    assert_eq!(pass(&mut state, 1000, 0), None);
}

#[test]
fn a_stored_state_holds_only_while_its_webhooks_do() {
    let injector = json!({"service": {"namespace": "n", "name": "m", "path": "/inject"}, "caBundle": "YQ=="});
    let mut injector: WebhookClientConfig = serde_json::from_value(injector).unwrap();
    let mut stored = complete().write(&MutatingWebhookConfiguration::default(), &injector).unwrap();
    assert_eq!(json!(stored.webhooks)[0]["clientConfig"]["service"]["path"], "/label");
    assert_eq!(
        kube::ResourceExt::annotations(&stored)[keys::LABELLING_STATE],
        r#"{"resources":{"pods":{"since":42,"stage":"Complete"}},"version":1}"#
    );
    assert_eq!(LabellingState::read(&stored, at(50)), complete());
    assert_eq!(complete().write(&stored, &injector), None);

    injector.ca_bundle = None;
    assert_eq!(LabellingState::read(&complete().write(&stored, &injector).unwrap(), at(50)), complete());

    stored.webhooks.as_mut().unwrap().remove(0);
    assert_eq!(
        LabellingState::read(&stored, at(50)).stages()[&pods()],
        LabellingStage::Backfill { from: at(50) }
    );
}

#[test]
fn a_webhook_changes_our_labels_and_no_others() {
    let right = json!(namespace_labels("team-a"));
    assert_eq!(right, json!({keys::NAMESPACE: "team-a", keys::SHARD_HASH: "21", keys::BUCKET: "214"}));
    let (mut copied, mut both) = (json!(namespace_labels("elsewhere")), right.clone());
    (copied["app"], both["app"]) = (json!("db"), json!("db"));
    for (goal, before, after) in [
        (DesiredLabelState::Labelled, &Value::Null, &right),
        (DesiredLabelState::Labelled, &copied, &both),
        (DesiredLabelState::Labelled, &right, &right),
        (DesiredLabelState::Unlabelled, &copied, &json!({"app": "db"})),
        (DesiredLabelState::Unlabelled, &Value::Null, &Value::Null),
    ] {
        let mut object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"labels": before}});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "1", "operation": "CREATE", "userInfo": {}, "namespace": "team-a", "object": object,
            "kind": {"group": "", "version": "v1", "kind": "Pod"},
            "resource": {"group": "", "version": "v1", "resource": "pods"},
        }});
        let review: AdmissionReview<DynamicObject> = serde_json::from_value(review).unwrap();
        let response = admit(&review.try_into().unwrap(), goal);
        assert!(response.allowed && response.patch.is_none() == (before == after));
        let patch: json_patch::Patch =
            serde_json::from_slice(response.patch.as_deref().unwrap_or(b"[]")).unwrap();
        json_patch::patch(&mut object, &patch).unwrap();
        assert_eq!(&object["metadata"]["labels"], after);
    }
}

fn config(filter: &str, resources: &[&str]) -> ShardingConfig {
    serde_json::from_value(json!({
        "metadata": {"name": "a"},
        "spec": {"selector": {}, "filter": filter, "limits": [{"relateResources": [{"resources": resources}]}]},
        "status": {"labelled": [{"resource": "pods", "since": "42"}]},
    }))
    .unwrap()
}

#[test]
fn the_status_lists_what_is_complete_and_says_why_the_rest_is_not() {
    let progress = |since, error: Option<&str>| {
        Some(LabellingProgress { since, written: 7, error: error.map(str::to_owned) })
    };
    let labelling = [
        ("pods", progress(Some(42), None)),
        ("services", progress(None, None)),
        ("deployments.apps", progress(None, Some("no"))),
        ("secrets", None),
    ];
    let labelling = LabellingProgressByResource::from(
        labelling.map(|(name, progress)| (name.parse().unwrap(), progress)),
    );
    let status = |resources: &[&str]| {
        let (labelled, failure) = status_of(&config("Labels", resources), &labelling)?;
        Some((
            labelled.len(),
            failure.map(|(reason, message)| format!("{reason}: {message}")).unwrap_or_default(),
        ))
    };
    for (resources, complete, failure) in [
        (&["pods", "nodes", "*"][..], 1, ""),
        (&["pods", "services"], 1, "Backfilling: services: 7 labelled so far"),
        (&["services", "deployments"], 0, "CannotLabel: services: 7 labelled so far; deployments.apps: no"),
        (&["pods", "jobs.batch"], 1, "NotAllowed: jobs.batch: add it to the chart's labelling.resources"),
        (&["*"], 0, "NoResources: its limits name no namespaced resource"),
    ] {
        assert_eq!(status(resources), Some((complete, failure.to_owned())));
    }
    assert_eq!(status(&["pods", "secrets"]), None);
}

#[test]
fn the_filter_follows_edits_and_is_no_change_of_shard() {
    let [labels, agent] = ["Labels", "Agent"].map(|filter| {
        let resources =
            PolicyResources { shards: vec![config(filter, &["pods"])], ..PolicyResources::default() };
        let pod = PodIdentity { name: "p".to_owned(), namespace: "n".to_owned(), labels: Labels::new() };
        CompiledPolicy::compile(&resources, &pod).unwrap()
    });
    assert_eq!((labels.labelled, agent.labelled), (vec![(pods(), 42)], vec![]));
    assert_eq!(labels.assignment, agent.assignment);
}
