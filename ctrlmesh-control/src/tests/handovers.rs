//! Tests that follow one handover each, from the resources to orders and status. The seeded simulation in
//! `ctrlmesh-handover` covers the races.

use ctrlmesh_api::meshed_pod::{MeshedPod, PodRunState};
use ctrlmesh_api::resource::HandoverStep;
use ctrlmesh_handover::orders::{FenceMode, REQUEST_TIMEOUT};
use ctrlmesh_policy::assignment::ShardAssignment;

use super::fixtures::{by_hand, live, replica, root};
use super::*;
use crate::unmeshed;

#[test]
fn followers_go_first_and_the_new_owner_starts_when_the_leader_has_stopped() {
    let mut namespace = NamespaceSnapshot::running(&[replica(0, 0), replica(1, 0)], &[("root", root(1, 2))]);
    namespace.report_of("db-0.0").leader = true;
    namespace.edit(&[("root", root(2, 2))]);
    namespace.pods.push(replica(2, 0));
    assert!(namespace.to_delete().is_empty(), "nothing is fenced yet");
    assert!(namespace.is_handing_over(&namespace.shards[0].resource));

    namespace.settle(&[]);
    assert_eq!(namespace.to_delete(), ["db-1.0"]);
    namespace.pods[1].is_terminating = true;
    assert!(namespace.to_delete().is_empty(), "the follower could still take the lock");
    namespace.end("db-1.0");
    assert_eq!(namespace.to_delete(), ["db-0.0"]);

    namespace.pods.push(replica(1, 1));
    namespace.settle(&[]);
    assert!(namespace.may_write("db-1.1"), "its election keeps it and the old leader apart");
    assert_eq!(
        namespace.waits_for(),
        [("db-0".into(), HandoverStep::Stop), ("db-2".into(), HandoverStep::Start)]
    );
    namespace.end("db-0.0");
    namespace.settle(&[]);
    assert!(namespace.may_write("db-2.0") && namespace.waits_for().is_empty());
}

#[test]
fn a_silent_pod_is_fenced_once_its_lease_and_a_request_have_run_out_deleted_or_not() {
    let mut namespace = NamespaceSnapshot::running(&[replica(0, 0)], &[("root", root(1, 1))]);
    namespace.edit(&[("root", root(2, 1))]);
    namespace.pods = vec![replica(1, 0)];
    for (passed, is_over) in
        [(LEASE_DURATION, false), (REQUEST_TIMEOUT / 2, false), (REQUEST_TIMEOUT / 2, true)]
    {
        assert_eq!(namespace.waits_for()[1], ("db-0".into(), HandoverStep::Fence));
        namespace.now += passed;
        namespace.settle(&["db-0.0"]);
        assert_eq!(namespace.obsolete_leases().count(), usize::from(is_over));
        assert_eq!(namespace.may_write("db-1.0"), is_over);
    }
}

#[test]
fn a_shard_that_is_only_spelled_anew_is_not_touched() {
    let with_canary = |namespaces: &[&str]| {
        let mut spec = root(2, 1);
        spec["root"]["canary"] = json!({"replicas": 1, "inNamespaces": namespaces});
        [("root", spec)]
    };
    let mut namespace =
        NamespaceSnapshot::running(&[0, 1, 2].map(|it| replica(it, 0)), &with_canary(&["trial"]));
    let before = namespace.orders_of("db-1.0");
    // Its hash is 21, which is the second shard's.
    namespace.edit(&with_canary(&["trial", "team-a"]));
    namespace.settle(&[]);
    assert_eq!((namespace.to_delete(), namespace.orders_of("db-1.0")), (vec!["db-0.0", "db-2.0"], before));
}

#[test]
fn the_first_root_and_its_removal_are_handovers_even_under_live() {
    let mut namespace = NamespaceSnapshot::running(&[replica(0, 0), replica(1, 0)], &[]);
    namespace.edit(&[("root", live(root(2, 1)))]);
    namespace.settle(&[]);
    assert_eq!(
        (namespace.to_delete(), namespace.orders_of("db-0.0").fence),
        (vec!["db-0.0", "db-1.0"], FenceMode::Closed)
    );

    let mut namespace =
        NamespaceSnapshot::running(&[replica(0, 0), replica(1, 0)], &[("root", live(root(2, 1)))]);
    namespace.edit(&[]);
    namespace.end("db-0.0");
    namespace.pods.extend([replica(0, 1), pod(1, 0)]);
    namespace.settle(&[]);
    assert_eq!(namespace.to_delete(), ["db-1.0"]);
    assert!(namespace.orders_of("db-0.1").wait.unwrap().contains("db-1 to stop"));
    assert!(namespace.may_write(&pod(1, 0).uid), "it is of another workload");
}

#[test]
fn a_change_that_is_taken_back_lifts_the_fence() {
    let mut namespace = NamespaceSnapshot::running(&[replica(0, 0)], &[("root", root(1, 1))]);
    for (shards, to_delete) in [(2, 1), (3, 1), (1, 0)] {
        namespace.edit(&[("root", root(shards, 1))]);
        namespace.settle(&[]);
        assert_eq!((namespace.to_delete().len(), namespace.may_write("db-0.0")), (to_delete, to_delete == 0));
    }
}

#[test]
fn under_live_the_old_owner_works_until_the_new_one_is_ready_to() {
    let mut namespace = NamespaceSnapshot::running(&[replica(0, 0)], &[("root", live(root(1, 1)))]);
    namespace.edit(&[("root", live(root(2, 1)))]);
    namespace.pods.push(replica(1, 0));
    namespace.settle(&[]);
    assert!(namespace.may_write("db-0.0") && !namespace.orders_of("db-0.0").switch);
    assert_eq!(namespace.orders_of("db-1.0").fence, FenceMode::Standby);

    namespace.report_of("db-1.0").leader = true;
    namespace.settle(&["db-0.0"]);
    assert_eq!(
        namespace.waits_for(),
        [("db-0".into(), HandoverStep::Fence), ("db-1".into(), HandoverStep::Switch)]
    );
    namespace.settle(&[]);
    assert!(
        namespace.may_write("db-1.0")
            && namespace.orders_of("db-0.0").switch
            && namespace.to_delete().is_empty()
    );
    namespace.report_of("db-0.0").handover.relisting.push("pods".into());
    assert_eq!(namespace.waits_for(), [("db-0".into(), HandoverStep::Relist)]);
}

#[test]
fn a_second_edit_under_live_waits_for_its_own_gaining_shard() {
    let shard = |pod, namespaces: &[&str]| live(by_hand(pod, keys::NAMESPACE, namespaces));
    let first = [("east", shard("db-0", &["a", "b", "c"])), ("west", shard("db-1", &["w"]))];
    let mut namespace = NamespaceSnapshot::running(&[replica(0, 0), replica(1, 0)], &first);
    namespace.report_of("db-1.0").leader = true;
    let west = ("west", shard("db-1", &["b", "w"]));
    namespace.edit(&[("east", shard("db-0", &["a", "c"])), west.clone()]);
    namespace.settle(&["db-0.0"]);
    let fence = namespace.orders_of("db-0.0").fence;
    assert!(!fence.is_open());

    namespace.edit(&[("east", shard("db-0", &["a"])), west, ("north", shard("db-2", &["c"]))]);
    namespace.pods.push(replica(2, 0));
    namespace.settle(&[]);
    assert_eq!(namespace.orders_of("db-0.0").fence, fence, "it must go on writing to c");
    namespace.report_of("db-2.0").leader = true;
    namespace.settle(&[]);
    assert!(["db-0.0", "db-1.0", "db-2.0"].iter().all(|uid| namespace.may_write(uid)));
}

#[test]
fn shards_written_by_hand_hand_over_across_workloads_and_may_overlap() {
    let west = MeshedPod { owner: Some(("StatefulSet".into(), "west".into())), ..replica(1, 0) };
    let shards = |east: &[&str], west: &[&str]| {
        [("east", by_hand("db-0", keys::NAMESPACE, east)), ("west", by_hand("db-1", keys::NAMESPACE, west))]
    };
    let mut namespace =
        NamespaceSnapshot::running(&[replica(0, 0), west.clone()], &shards(&["a", "b", "z"], &["c", "z"]));
    namespace.edit(&shards(&["a", "z"], &["b", "c", "z"]));
    namespace.settle(&["db-0.0"]);
    assert!(
        namespace.to_delete().is_empty(),
        "west serves c for as long as its successor would have to wait"
    );
    namespace.end("db-1.0");
    namespace.pods.push(MeshedPod { uid: "db-1.1".into(), ..west });
    namespace.settle(&[]);
    assert_eq!((namespace.to_delete(), namespace.may_write("db-1.1")), (vec!["db-0.0"], false));
}

#[test]
fn a_change_in_labels_is_never_live() {
    let mut namespace =
        NamespaceSnapshot::running(&[replica(0, 0)], &[("gold", live(by_hand("db-0", "tier", &["a", "b"])))]);
    namespace.edit(&[("gold", live(by_hand("db-0", "tier", &["a"])))]);
    namespace.settle(&[]);
    assert_eq!(namespace.to_delete(), ["db-0.0"]);
}

#[test]
fn broken_resources_move_no_pod() {
    let (mut invalid, mut narrowed, mut second) = (root(1, 1), root(1, 1), root(1, 1));
    invalid["root"]["auto"]["shardingSize"] = json!(0);
    narrowed["selector"] = json!({"matchLabels": {"ap": "db"}});
    second["root"]["prefix"] = json!("other");
    let rival = by_hand("db-0", keys::NAMESPACE, &["a"]);
    for broken in [
        vec![("root", invalid)],
        vec![("root", narrowed)],
        vec![("root", root(1, 1)), ("second", second)],
        vec![("root", root(1, 1)), ("rival", rival)],
    ] {
        let mut namespace = NamespaceSnapshot::running(&[replica(0, 0)], &[("root", root(1, 1))]);
        namespace.edit(&broken);
        namespace.settle(&[]);
        assert!(namespace.may_write("db-0.0") && namespace.to_delete().is_empty(), "{broken:?}");
    }
}

#[test]
fn a_pod_with_no_controller_is_fenced_and_left_to_its_owner() {
    let mut namespace =
        NamespaceSnapshot::running(&[MeshedPod { owner: None, ..replica(0, 0) }], &[("root", root(1, 1))]);
    namespace.edit(&[("root", root(2, 1))]);
    namespace.settle(&[]);
    assert!(!namespace.may_write("db-0.0") && namespace.to_delete().is_empty());
    assert_eq!(namespace.waits_for(), [("db-0".into(), HandoverStep::Stop)]);
}

#[test]
fn a_running_pod_whose_lease_was_deleted_is_heard_before_any_sibling_starts() {
    let running = MeshedPod { phase: PodRunState::Running, ..replica(0, 0) };
    let mut namespace = NamespaceSnapshot::running(&[running], &[("root", root(2, 1))]);
    let report = namespace.leases.remove("db-0.0").unwrap().report;
    namespace.pods.push(replica(1, 0));
    namespace.settle(&["db-0.0"]);
    assert!(namespace.orders_of("db-1.0").wait.unwrap().contains("db-0 to report"));
    namespace.leases.get_mut("db-0.0").unwrap().report = report;
    namespace.settle(&[]);
    assert!(namespace.may_write("db-0.0") && namespace.may_write("db-1.0"));
}

#[test]
fn a_silent_unsharded_pod_is_waited_for_until_it_has_gone_and_its_writes_have_run_out() {
    let mut namespace = NamespaceSnapshot::running(&[replica(0, 0)], &[]);
    namespace.edit(&[("root", root(2, 1))]);
    namespace.pods.push(replica(1, 0));
    let silence = LEASE_DURATION + REQUEST_TIMEOUT;
    namespace.now += 100 * silence;
    namespace.settle(&["db-0.0"]);
    assert!(!namespace.may_write("db-1.0") && namespace.to_delete().is_empty());
    assert!(namespace.shard_statuses()[0].1.waiting_for[0].message.contains("goes on writing"));

    namespace.pods.remove(0);
    for (passed, is_over) in [(silence, false), (silence / 2, false), (silence / 2, true)] {
        namespace.now += passed;
        namespace.settle(&["db-0.0"]);
        assert_eq!(namespace.obsolete_leases().count(), usize::from(is_over));
        assert_eq!(namespace.may_write("db-1.0"), is_over);
    }
}

#[test]
fn a_deployment_gives_up_the_pods_of_a_shard_that_has_gone() {
    let spec = |shards| {
        let mut spec = root(shards, 1);
        (spec["root"]["targetStatefulSet"], spec["root"]["targetDeployment"]) = (json!(""), json!("db"));
        [("root", live(spec))]
    };
    let mut namespace = NamespaceSnapshot::running(&[pod(1, 0), pod(1, 1)], &spec(2));
    namespace.report_of(&pod(1, 0).uid).leader = true;
    namespace.edit(&spec(1));
    namespace.settle(&[]);
    assert_eq!(namespace.to_delete(), [pod(1, 1).uid]);
    assert!(namespace.orders_of(&pod(1, 0).uid).switch);
}

#[test]
fn a_pod_that_no_shard_selects_does_not_run_beside_its_workloads_shards() {
    let mut labelled = pod(1, 0);
    labelled.identity.labels.insert("shard".into(), "east".into());
    let by_label = json!({"selector": {"matchLabels": {"shard": "east"}}});
    for (selected, other, spec) in [
        (labelled, pod(1, 1), by_label),
        (replica(0, 0), replica(2, 0), by_hand("db-0", keys::NAMESPACE, &["a"])),
    ] {
        let mut namespace = NamespaceSnapshot::running(&[selected.clone(), other.clone()], &[]);
        namespace.edit(&[("east", spec)]);
        namespace.settle(&[]);
        assert_eq!(namespace.to_delete(), [&selected.uid, &other.uid]);

        namespace.leases.clear();
        namespace.settle(&[]);
        assert!(namespace.may_write(&selected.uid) && !namespace.may_write(&other.uid));
        assert_eq!(
            namespace.orders_of(&other.uid).wait,
            Some(ShardAssignment::unselected(other.name(), "east"))
        );
    }
}

#[test]
fn no_shard_writes_while_its_workload_has_an_unmeshed_pod() {
    let old = unmeshed::UnmeshedPod { pod: replica(0, 0), is_replaceable: true };
    for spec in [root(2, 1), live(root(2, 1))] {
        let mut namespace =
            NamespaceSnapshot { unmeshed: vec![old.clone()], ..NamespaceSnapshot::of(&[replica(1, 0)]) };
        namespace.edit(&[("root", spec)]);
        namespace.settle(&["db-1.0"]);
        assert!(namespace.pods_to_mesh().is_empty(), "no meshed pod has come up yet");
        namespace.settle(&[]);
        assert_eq!((namespace.pods_to_mesh(), namespace.orders_of("db-1.0").grant), (vec![&old.pod], None));
        assert_eq!(
            namespace.waits_for(),
            [("db-0".into(), HandoverStep::Stop), ("db-1".into(), HandoverStep::Start)]
        );

        for (phase, may_write) in
            [(PodRunState::Ended, true), (PodRunState::Pending, false), (PodRunState::Ended, true)]
        {
            namespace.unmeshed[0].pod.phase = phase;
            namespace.settle(&[]);
            assert_eq!(namespace.may_write("db-1.0"), may_write);
        }
    }

    let mut unsharded = NamespaceSnapshot { unmeshed: vec![old], ..NamespaceSnapshot::of(&[replica(1, 0)]) };
    unsharded.settle(&[]);
    assert!(unsharded.may_write("db-1.0") && unsharded.pods_to_mesh().is_empty(), "they share one lock");
}

#[test]
fn status_says_that_a_lapse_stops_a_shards_writes_and_no_others() {
    for (shards, are_stopped) in [(vec![("root", root(1, 1))], true), (vec![], false)] {
        let mut namespace = NamespaceSnapshot::running(&[replica(0, 0)], &shards);
        namespace.now += LEASE_DURATION;
        let reason = namespace.fresh_report(&namespace.pods[0]).unwrap_err();
        assert_eq!(reason.contains("refuses the pod's writes until it can renew its Lease"), are_stopped);
    }
}
