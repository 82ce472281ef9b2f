//! Who wrote what, by the apiserver's audit log.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use ctrlmesh_tests::{Cluster, Pod, Result, Value};

use super::{items, text};

const VERBS: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

/// A write that the apiserver has carried out.
pub struct Write {
    pub pod: String,
    pub verb: String,
    pub resource: String,
    pub namespace: String,
    /// Empty if the apiserver generated it.
    pub name: String,
}

/// The writes of `pods`, which are told by their addresses: kube-controller-manager acts as many users.
pub fn writes(cluster: &Cluster, pods: &[&Pod]) -> Result<Vec<Write>> {
    let mut writes = Vec::new();
    for pod in pods {
        let address = pod.addresses().v4.to_string();
        let events = cluster.audit(&format!("\"{address}\""))?;
        let own = events.iter().filter(|event| items(&event["sourceIPs"]).any(|it| *it == address));
        writes.extend(own.filter(|event| stores_something(event)).map(|event| {
            let field = |name| text(&event["objectRef"][name]).to_owned();
            Write {
                pod: pod.name().to_owned(),
                verb: text(&event["verb"]).to_owned(),
                resource: field("resource"),
                namespace: field("namespace"),
                name: field("name"),
            }
        }));
    }
    Ok(writes)
}

fn stores_something(event: &Value) -> bool {
    let object = &event["objectRef"];
    VERBS.contains(&text(&event["verb"]))
        && event["responseStatus"]["code"].as_u64().is_some_and(|code| code < 300)
        && !text(&event["requestURI"]).contains("dryRun=All")
        && !text(&object["resource"]).ends_with("reviews")
        && object["subresource"] != "token"
}

/// Fails if two pods have written one object. Within `tenants`, it fails if two have written to one namespace.
pub fn ensure_one_writer(writes: &[Write], tenants: &[String]) -> Result<()> {
    let mut writers = BTreeMap::<_, BTreeSet<_>>::new();
    // kopf's peering object is meant to be written by every pod, each of which has a record of its own there.
    for Write { pod, resource, namespace, name, .. } in
        writes.iter().filter(|it| it.resource != "clusterkopfpeerings")
    {
        let target = if tenants.contains(namespace) {
            format!("the namespace {namespace}")
        } else {
            format!("{resource} {namespace}/{name}")
        };
        writers.entry(target).or_default().insert(pod);
    }
    writers.retain(|_, pods| pods.len() > 1);
    ensure!(writers.is_empty(), "these have several writers: {writers:#?}");
    Ok(())
}
