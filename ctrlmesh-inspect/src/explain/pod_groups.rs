//! Finds the groups of pods that the resources treat differently, so that each can be explained apart.

use std::collections::BTreeMap;

use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_wire::selector::{LabelSelector, SelectorOperator};
use kube::ResourceExt;

/// An example pod for each selector that the CircuitBreakers and FaultInjections have, keyed by a description of the
/// pods that it stands for. If a `pod` is given, it is the only one.
pub(super) fn pod_groups(
    resources: &PolicyResources,
    pod: Option<&PodIdentity>,
) -> BTreeMap<String, PodIdentity> {
    if let Some(pod) = pod {
        return [("this pod".to_owned(), pod.clone())].into();
    }
    let several = resources.namespaces().len() > 1;
    let breakers = resources
        .breakers
        .iter()
        .filter(|it| !it.is_disabled())
        .map(|it| (it.namespace(), &it.spec.selector));
    let faults =
        resources.faults.iter().filter(|it| !it.is_disabled()).map(|it| (it.namespace(), &it.spec.selector));
    let pod_groups = breakers.chain(faults).map(|(namespace, selector)| {
        let requirements = selector.iter().flat_map(LabelSelector::requirements);
        let needed =
            requirements.filter(|it| matches!(it.operator, SelectorOperator::In | SelectorOperator::Exists));
        let labels = needed.map(|it| (it.key, it.values.into_iter().next().unwrap_or_default())).collect();
        let only_namespace = resources.namespaces().first().filter(|_| !several).map(|it| (*it).to_owned());
        let namespace = namespace.or(only_namespace).unwrap_or_default();
        let mut pods = match describe(selector.as_ref()) {
            selector if selector.is_empty() => "every pod".to_owned(),
            selector => format!("pods with {selector}"),
        };
        if several && !namespace.is_empty() {
            pods += &format!(" in namespace {namespace}");
        }
        (pods, PodIdentity { name: String::new(), namespace, labels })
    });
    pod_groups.collect()
}

/// Writes `selector` as kubectl takes it.
pub(super) fn describe(selector: Option<&LabelSelector>) -> String {
    let terms =
        selector.into_iter().flat_map(LabelSelector::requirements).map(|it| match it.values.first() {
            Some(only) if it.operator == SelectorOperator::In && it.values.len() == 1 => {
                format!("{}={only}", it.key)
            }
            _ => it.to_string(),
        });
    terms.collect::<Vec<_>>().join(",")
}
