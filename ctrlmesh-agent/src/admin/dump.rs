//! The policy that a pod's agent holds, for `ctrlmesh dump`.

use ctrlmesh_handover::orders::FenceMode;
use ctrlmesh_pod::intercept::Intercepts;
use ctrlmesh_wire::selector::Labels;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};

use crate::pod::Pod;

/// All that decides a pod's requests. It is made from the agent's memory, and has no credential.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyDump<'a> {
    namespace: String,
    pod: String,
    labels: Labels,
    agent_version: &'static str,
    backend: String,
    intercepts: &'a Intercepts,
    /// Why all requests are refused.
    not_ready: Option<String>,
    /// Whether the latest edit has an error, so that this is an older policy.
    latest_edit_rejected: bool,
    /// The name and spec of the shard that the pod holds, which may no longer be those of its ShardingConfig.
    shard: Option<Value>,
    /// How they differ.
    drift: Option<String>,
    /// The writes that a handover forbids. `None` with a policy file.
    handover_fence: Option<FenceMode>,
    /// Why the pod's writes are dry runs.
    dry_run: Option<String>,
    unenforced_rules: Vec<String>,
    circuit_breakers: Vec<Value>,
    fault_injections: Vec<Value>,
}

impl<'a> PolicyDump<'a> {
    pub fn of(pod: &'a Pod) -> Self {
        let (identity, resources, report) = (pod.policy.pod(), pod.policy.resources(), pod.policy.report());
        let active = pod.policy.current().ok();
        Self {
            agent_version: env!("CARGO_PKG_VERSION"),
            backend: pod.installation.backend.to_string(),
            intercepts: &pod.installation.intercepts,
            not_ready: report.not_ready,
            latest_edit_rejected: pod.policy.health().is_rejected,
            shard: pod.policy.held().and_then(|it| Some(json!({"name": it.name()?, "spec": it.spec()?}))),
            drift: report.drift,
            handover_fence: pod.fence.as_ref().map(|it| it.lock().mode().clone()),
            dry_run: active.and_then(|it| it.breaker_rules.dry_run_cause().map(str::to_owned)),
            unenforced_rules: report.unenforced_rules,
            circuit_breakers: resources
                .breakers_for(&identity)
                .map(|it| entry(&it.metadata, &it.spec))
                .collect(),
            fault_injections: resources
                .faults_for(&identity)
                .map(|it| entry(&it.metadata, &it.spec))
                .collect(),
            namespace: identity.namespace,
            pod: identity.name,
            labels: identity.labels,
        }
    }
}

/// Annotations are left out, since they can hold anything, such as a copy of the spec as it was last applied.
fn entry(metadata: &ObjectMeta, spec: &impl Serialize) -> Value {
    let mut spec = json!(spec);
    redact_headers(&mut spec);
    json!({"name": metadata.name, "generation": metadata.generation, "spec": spec})
}

/// Hides the values by which rules match headers, since one may be a token.
fn redact_headers(part: &mut Value) {
    let headers = part.get_mut("headers").and_then(Value::as_array_mut).into_iter().flatten();
    headers.filter_map(|header| header.get_mut("value")).for_each(|value| *value = "<redacted>".into());
    match part {
        Value::Array(entries) => entries.iter_mut().for_each(redact_headers),
        Value::Object(fields) => fields.values_mut().for_each(redact_headers),
        _ => {}
    }
}
