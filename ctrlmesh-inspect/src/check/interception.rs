//! Checks that the pods in the files intercept the traffic that the policy governs besides their own apiserver's:
//! webhook calls, other clusters and outside hosts.

use std::collections::BTreeSet;

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::names::ANY;
use ctrlmesh_api::resource::{keys, makes_shadow, title};
use ctrlmesh_pod::inject;
use ctrlmesh_pod::intercept::Intercepts;
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_policy::unenforced::unenforced_rules;
use ctrlmesh_policy::webhook;
use ctrlmesh_wire::cluster::HOME;
use ctrlmesh_wire::manifest::objects;
use ctrlmesh_wire::problem::ValidationProblems;
use ctrlmesh_wire::selector::LabelSelector;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use serde_json::{Value, json};

/// The pods and pod templates of a manifest that ask to be meshed, as they would come to admission.
pub(super) fn meshed_pods(manifest: &[u8]) -> Vec<(String, Value)> {
    let objects = objects(manifest).unwrap_or_default();
    let pods = objects.iter().filter_map(|object| {
        let mut pod = object.pointer(inject::pod_in(object)?).filter(|it| inject::is_requested(it))?.clone();
        let (kind, name) = (object["kind"].as_str()?, object["metadata"]["name"].as_str()?);
        let owner = json!({"apiVersion": object["apiVersion"], "kind": kind, "name": name, "uid": "", "controller": true});
        let metadata = pod.get_mut("metadata")?.as_object_mut()?;
        metadata.insert("namespace".to_owned(), object["metadata"]["namespace"].clone());
        metadata.insert("ownerReferences".to_owned(), json!([owner]));
        Some((format!("{kind}/{name}"), pod))
    });
    pods.collect()
}

/// Reports what `pods` could not enforce, and gives a line for each kind of traffic that the policy is about.
pub(super) fn examine(
    resources: &PolicyResources,
    pods: &[(String, Value)],
    problems: &mut ValidationProblems,
) -> Vec<String> {
    for (title, object) in pods {
        let metadata = serde_json::from_value(object["metadata"].clone()).unwrap_or_default();
        let mut pod = MeshedPod::read(&core::Pod { metadata, ..core::Pod::default() });
        if pod.identity.namespace.is_empty() {
            pod.identity.namespace =
                resources.namespaces().first().map(|it| (*it).to_owned()).unwrap_or_default();
        }
        let configs =
            resources.shards.iter().filter(|it| pod.identity.is_in(it.metadata.namespace.as_deref()));
        match Intercepts::of(object, webhook::for_new_pod(configs, &pod)) {
            Err(why) => problems.on(title).error(format!("its pods would be refused: {why}")),
            Ok(mut intercepts) => {
                intercepts.is_shadow |= makes_shadow(resources.breakers_for(&pod.identity));
                for mut problem in unenforced_rules(resources, &pod.identity, &intercepts).0 {
                    problem.message = format!("in {title}, this {}", problem.message);
                    problems.0.push(problem);
                }
            }
        }
    }
    webhooks(resources).chain(clusters(resources)).chain(egress(resources)).collect()
}

fn webhooks(resources: &PolicyResources) -> impl Iterator<Item = String> {
    let listed = resources.shards.iter().filter(|it| !it.labels().contains_key(keys::AUTO_SHARDING_ROOT));
    listed.filter_map(|config| {
        let port = config.spec.webhook.as_ref()?.port;
        Some(format!(
            "webhook: new pods of {} pass admission calls on port {port} to the owning shard",
            title(config)
        ))
    })
}

fn clusters(resources: &PolicyResources) -> Option<String> {
    let shards = resources.planned_shards();
    let limits = || shards.iter().flat_map(|it| &it.spec.limits);
    let keyed = limits()
        .flat_map(|it| &it.selector)
        .flat_map(LabelSelector::requirements)
        .filter(|it| it.key == keys::CLUSTER);
    let of_breakers =
        resources.breakers.iter().flat_map(|it| &it.spec.rate_limitings).flat_map(|it| &it.resource_rules);
    let of_faults =
        resources.faults.iter().flat_map(|it| &it.spec.http_fault).flat_map(|it| it.all_resource_rules());
    let listed = (of_breakers.chain(of_faults.map(|(_, rule)| rule)).flat_map(|it| &it.clusters))
        .chain(limits().flat_map(|it| &it.clusters))
        .chain(shards.iter().flat_map(|it| &it.spec.shared).flat_map(|it| &it.clusters));
    let names: BTreeSet<_> =
        listed.cloned().chain(keyed.flat_map(|it| it.values)).filter(|it| it != ANY && it != HOME).collect();
    (!names.is_empty()).then(|| {
        let names = Vec::from_iter(names).join(", ");
        format!(
            "clusters: the policy names {names}; pods reach them by the annotations {} and /gateways",
            keys::KUBECONFIGS
        )
    })
}

fn egress(resources: &PolicyResources) -> Option<String> {
    let of_breakers = resources.breakers.iter().map(|it| {
        it.spec.traffic_intercept_rules.len()
            + it.spec.rate_limitings.iter().filter(|it| !it.rest_rules.is_empty()).count()
    });
    let faults = resources.faults.iter().flat_map(|it| &it.spec.http_fault);
    let count = of_breakers.sum::<usize>()
        + faults.filter(|it| it.url_matches().len() + it.http_matches().len() > 0).count();
    (count > 0).then(|| {
        format!(
            "egress: {count} of the rules and faults are for outside hosts; pods need the annotation {}, and \
             /egress-inspect to show the paths and methods in TLS",
            keys::EGRESS_PORTS
        )
    })
}
