//! Tests of the migration of roots that have no `resourceSelector`.

use ctrlmesh_handover::orders::{HandoverProgress, Orders};
use ctrlmesh_handover::report::AgentReport;
use ctrlmesh_policy::observed::ObservedResource;

use super::fixtures::{replica, root};
use super::*;
use crate::children::ChildChanges;

/// `root` and its children as release 0.1.0 stored them, with pods that hold those, and then `edited` in its place.
fn upgraded(root: &Value, edited: &Value) -> NamespaceSnapshot {
    let children = ctrlmesh_api::root::children(&observed("root", root.clone()).resource);
    let mut namespace = NamespaceSnapshot::of(&[replica(0, 0), replica(1, 0)]);
    namespace.shards =
        children.into_iter().map(|resource| ObservedResource { resource, error: None }).collect();
    for (pod, assignment) in namespace.clone().assignments() {
        let held = ctrlmesh_handover::shard_version::ShardVersion::of(&assignment);
        let handover =
            HandoverProgress { serial: 1, held: held.clone(), drained: true, ..HandoverProgress::default() };
        namespace.receive_report(pod, Some(AgentReport { handover, ..AgentReport::default() }));
        namespace.leases.get_mut(&pod.uid).unwrap().orders =
            Some(Orders { serial: 1, grant: held, ..Orders::default() });
    }
    namespace.shards.push(observed("root", edited.clone()));
    namespace
}

fn dividing(resources: Value, shards: u32) -> Value {
    let mut spec = root(shards, 1);
    spec["root"]["resourceSelector"] = resources;
    spec
}

#[test]
fn a_root_in_use_is_given_its_resource_selector_with_no_handover() {
    let implicit = dividing(json!([]), 2);
    for stored in [&implicit, &root(2, 1)] {
        let mut namespace = upgraded(stored, &implicit);
        assert_eq!(json!(namespace.migrate_roots()[0].spec.root), root(2, 1)["root"]);
        assert!(namespace.shards.iter().all(|it| it.error.is_none()));
        assert!(namespace.leases_to_write().is_empty() && namespace.to_delete().is_empty());
    }
}

#[test]
fn no_root_is_migrated_that_is_new_or_would_move_something() {
    let narrow = dividing(json!([{"relateResources": [{"resources": ["pods"]}]}]), 2);
    let (implicit, larger) = (dividing(json!([]), 2), dividing(json!([]), 3));
    for (stored, edited) in [(&json!({}), &implicit), (&narrow, &implicit), (&implicit, &larger)] {
        let mut namespace = upgraded(stored, edited);
        assert_eq!(namespace.migrate_roots(), []);
        assert_eq!(namespace.child_changes(), ChildChanges::default());
        assert!(namespace.to_delete().is_empty());
    }
}
