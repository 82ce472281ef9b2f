//! Notices that the operator needs objects which its shard hides.
//!
//! A get is never filtered, so an operator can read another shard's object. But if it relies on its watch to learn
//! of the next change, it misses that, and nothing fails.

use std::collections::HashSet;

use ctrlmesh_wire::request::{RequestInfo, Verb};

use super::finding::{StuckReason, StuckWork, describe, object_of};
use crate::shard::{Shard, shared_entry};

/// The most entries in each set of [`HiddenReads`].
const MAX_ENTRIES: usize = 128;
/// The most objects of one resource that are remembered, so that a resource which may not even be watched leaves room
/// for the others.
const MAX_PER_RESOURCE: usize = 8;

/// What the operator has asked for and its shard hides. A read is remembered for as long as the agent runs, because
/// the operator goes on using what it has read.
#[derive(Debug, Default)]
pub struct HiddenReads {
    objects: HashSet<RequestInfo>,
    watched: HashSet<RequestInfo>,
    cluster_scoped: HashSet<RequestInfo>,
}

impl HiddenReads {
    /// Notes that the pod called `pod`, in `namespace`, has got an object that its shard does not see.
    pub fn got(&mut self, get: &RequestInfo, namespace: &str, pod: &str) {
        // Operators look up their own pod and its owners, a lock's holder, and a Namespace's UID, but follow none.
        let is_about_itself = get.namespace == namespace
            && (get.is("", "pods") || get.group == "apps" && pod.starts_with(&get.name));
        let alike = self.objects.iter().filter(|it| it.is(&get.group, &get.resource)).count();
        if !is_about_itself && !get.is("", "namespaces") && !get.is_lease() && alike < MAX_PER_RESOURCE {
            insert(&mut self.objects, object_of(get));
        }
    }

    /// Notes a watch that is filtered.
    pub fn watches(&mut self, watch: &RequestInfo) {
        insert(&mut self.watched, resource_of(watch));
    }

    /// Notes that the filter has dropped a cluster-scoped object from the reply to `request`.
    pub fn hid_cluster_scoped(&mut self, request: &RequestInfo) {
        // A shard that is keyed on clusters is meant to have nothing of the others.
        if !request.is("", "namespaces") && request.cluster.is_home() {
            insert(&mut self.cluster_scoped, resource_of(request));
        }
    }

    pub(super) fn unwatched(&self, shard: &Shard) -> Vec<StuckWork> {
        let is_missed = |get: &&RequestInfo| {
            self.watched.contains(&resource_of(get))
                && shard.view(get).is_known_to_hide(&get.namespace, &get.name)
        };
        let entries = self.objects.iter().filter(is_missed).map(|get| {
            let problem =
                format!("it reads {} by name but cannot watch it, so it misses changes to it", describe(get));
            StuckReason::ReadNotWatched.of(
                get,
                problem,
                format!("Add {} to spec.shared", shared_entry(get, "")),
            )
        });
        entries.collect()
    }

    pub(super) fn cluster_scoped(&self, shard: &Shard) -> Vec<StuckWork> {
        let entries = self.cluster_scoped.iter().filter(|it| shard.view(it).has_foreign_objects()).map(|list| {
            let problem = format!("a limit hides some {}, which are cluster-scoped", describe(list));
            let advice = format!(
                "If other objects refer to them, or they are copied into namespaces, add {} to spec.shared: every \
                 shard then sees them, and each still has one writer",
                shared_entry(list, "")
            );
            StuckReason::ClusterScopedHidden.of(list, problem, advice)
        });
        entries.collect()
    }
}

fn insert(set: &mut HashSet<RequestInfo>, request: RequestInfo) {
    if set.len() < MAX_ENTRIES {
        set.insert(request);
    }
}

fn resource_of(request: &RequestInfo) -> RequestInfo {
    RequestInfo { verb: Verb::List, namespace: String::new(), name: String::new(), ..object_of(request) }
}
