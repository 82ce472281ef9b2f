//! Keeps unmeshed pods from running beside the shards of their workload.
//!
//! Nothing can fence a pod that has no agent, so it must not exist. For as long as a workload has a shard, an
//! admission webhook meshes each of its new pods, whether or not the pod asks for it. While the manager is down, the
//! apiserver refuses those pods. The unmeshed pods that are already there are deleted, and the shards wait for that.

use std::hash::Hasher;

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{GROUP, keys};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, RuleWithOperations, WebhookClientConfig};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::ResourceExt;

/// The MutatingWebhookConfiguration that has a webhook for each sharded workload. The chart makes it empty.
pub const CONFIGURATION: &str = "ctrlmesh-sharded";
/// The prefix of the paths at which the manager answers those webhooks. The workload follows, as `kind/name` in lower
/// case.
pub const PATH: &str = "/inject/";

/// How many bytes of a workload's name fit in the name of its webhook.
const MAX_NAME_BYTES: usize = 128;

/// A pod of a sharded workload that has no agent, or one that reads a policy file and takes no orders.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnmeshedPod {
    /// What is known of the pod.
    pub pod: MeshedPod,
    /// Whether its controller would replace it with a pod that does take orders.
    pub is_replaceable: bool,
}

impl UnmeshedPod {
    /// Reads `pod`. `has_webhook` says whether the webhook of its workload is in force.
    pub fn read(pod: &Pod, has_webhook: bool) -> Self {
        let has_policy_file = pod.annotations().contains_key(keys::POLICY_CONFIG_MAP);
        Self { pod: MeshedPod::read(pod), is_replaceable: has_webhook && !has_policy_file }
    }
}

/// The suffix that the names of all webhooks for `namespace` share.
pub fn name_suffix(namespace: &str) -> String {
    format!(".{namespace}.sharded.{GROUP}")
}

/// The namespace that the webhook called `name` is for.
pub fn namespace_of(name: &str) -> Option<&str> {
    Some(name.strip_suffix(GROUP)?.strip_suffix(".sharded.")?.rsplit_once('.')?.1)
}

/// The name of the webhook for `workload`, which is `Kind/name`.
pub fn webhook_name(namespace: &str, workload: &str) -> String {
    let mut name = workload.to_lowercase().replace('/', ".");
    if name.len() > MAX_NAME_BYTES {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(name.as_bytes());
        name = format!("{:016x}", hasher.finish());
    }
    name + &name_suffix(namespace)
}

/// The webhook for the pods of `workload` that do not ask to be meshed. `selector` is the workload's own, and
/// `manager` says how to call [`PATH`] for it.
pub fn webhook(
    namespace: &str,
    workload: &str,
    mut selector: LabelSelector,
    manager: WebhookClientConfig,
) -> MutatingWebhook {
    let requirement = |key: &str, operator: &str, value: Option<&str>| LabelSelectorRequirement {
        key: key.to_owned(),
        operator: operator.to_owned(),
        values: value.map(|value| vec![value.to_owned()]),
    };
    // A chart's Jobs often have its workload's labels too, and must not need the manager.
    let of_its_kind =
        if workload.starts_with("StatefulSet/") { keys::POD_NAME } else { keys::POD_TEMPLATE_HASH };
    selector.match_expressions.get_or_insert_default().extend([
        requirement(of_its_kind, "Exists", None),
        requirement(keys::ENABLE_PROXY, "NotIn", Some("true")),
    ]);
    let home = requirement("kubernetes.io/metadata.name", "In", Some(namespace));
    let only = |value: &str| Some(vec![value.to_owned()]);
    MutatingWebhook {
        name: webhook_name(namespace, workload),
        client_config: manager,
        namespace_selector: Some(LabelSelector { match_expressions: Some(vec![home]), match_labels: None }),
        object_selector: Some(selector),
        rules: Some(vec![RuleWithOperations {
            api_groups: only(""),
            api_versions: only("v1"),
            resources: only("pods"),
            operations: only("CREATE"),
            scope: None,
        }]),
        failure_policy: Some("Fail".to_owned()),
        reinvocation_policy: Some("IfNeeded".to_owned()),
        admission_review_versions: vec!["v1".to_owned()],
        side_effects: "None".to_owned(),
        ..MutatingWebhook::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhooks_name_gives_its_namespace() {
        assert_eq!(namespace_of(&webhook_name("ops", "Deployment/db.v2")), Some("ops"));
        assert_eq!(namespace_of("inject.example.com"), None);
    }
}
