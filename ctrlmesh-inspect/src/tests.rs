//! Tests of `status`, `pause`, `shards` and `doctor`.

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{CircuitBreaker, WriteMode, keys};
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::report::AgentReport;
use ctrlmesh_policy::observed::{AppliedResource, ObservedResource, PolicyResource};
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_wire::selector::{LabelRequirement, LabelSelector, SelectorOperator};
use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};

use crate::confirmation::{ExpectedChange, confirmations};
use crate::doctor::{ClusterSnapshot, ExaminedNamespace, FindingCause, diagnose};
use crate::ownership::{moved_object_buckets, ownerships};
use crate::pause::PauseSubject;
use crate::shard_load::{ObjectCounter, fill_in_requests, imbalance};
use crate::status::{PolicySyncState, pod_statuses};

fn observed<R: PolicyResource>(name: &str, spec: Value) -> ObservedResource<R> {
    let metadata = json!({"namespace": "ops", "name": name, "uid": name, "generation": 2});
    ObservedResource::read(&json!({"metadata": metadata, "spec": spec}))
}

/// The running pod `db-0`, with `more` in place of some of its parts.
fn pod(more: Value) -> core::Pod {
    let mut pod = json!({
        "metadata": {"namespace": "ops", "name": "db-0", "uid": "1", "labels": {"app": "db", keys::INJECTED: "sidecar"}},
        "status": {"phase": "Running"},
    });
    for (key, value) in more.as_object().unwrap() {
        match pod.pointer_mut(key) {
            Some(part) => *part = value.clone(),
            None => pod[key] = value.clone(),
        }
    }
    serde_json::from_value(pod).unwrap()
}

fn reporting(report: AgentReport) -> NamespaceSnapshot {
    let lease = AgentLease {
        pod: "db-0".to_owned(),
        pod_uid: "1".to_owned(),
        report: Some(report),
        ..AgentLease::default()
    };
    let (pods, leases) = (vec![MeshedPod::read(&pod(json!({})))], [("1".to_owned(), lease)].into());
    NamespaceSnapshot { name: "ops".to_owned(), pods, leases, ..NamespaceSnapshot::default() }
}

fn held_version(generation: i64) -> AgentReport {
    let (kind, name) = ("CircuitBreaker".to_owned(), "stop".to_owned());
    let held =
        AppliedResource { kind, uid: name.clone(), name, generation: Some(generation), ..Default::default() };
    AgentReport { resources: vec![held], ..AgentReport::default() }
}

#[test]
fn a_pause_counts_only_once_the_agent_holds_that_generation() {
    let stop = observed::<CircuitBreaker>("stop", json!({"writes": "Paused"}));
    for (report, policy, writes) in [
        (AgentReport::default(), PolicySyncState::Behind, Some(WriteMode::Allowed)),
        (held_version(1), PolicySyncState::Behind, None),
        (held_version(2), PolicySyncState::InSync, Some(WriteMode::Paused)),
        (AgentReport { stopped: true, ..held_version(2) }, PolicySyncState::NoReport, None),
    ] {
        let snapshot = NamespaceSnapshot { breakers: vec![stop.clone()], ..reporting(report) };
        let status = &pod_statuses(&snapshot)[0];
        assert_eq!((status.policy, status.writes), (policy, writes));
        let is_confirmed =
            confirmations(&snapshot, &stop.resource, ExpectedChange::Spec)[0].pending.is_none();
        assert_eq!(is_confirmed, policy == PolicySyncState::InSync);
    }
    let deleted = reporting(held_version(2));
    assert_eq!(
        pod_statuses(&deleted)[0].reason.as_deref(),
        Some("its agent still enforces CircuitBreaker/stop")
    );
    assert!(confirmations(&deleted, &stop.resource, ExpectedChange::Removal)[0].pending.is_some());
}

#[test]
fn a_pause_has_one_valid_name_for_each_subject() {
    let [a, b] = ["a", "b"].map(|key| LabelRequirement::new(key, SelectorOperator::In, ["1"]));
    let name = |terms: &[&LabelRequirement]| {
        let match_expressions = terms.iter().copied().cloned().collect();
        PauseSubject::Selected(LabelSelector { match_expressions, ..Default::default() }).pause_name()
    };
    assert_eq!(name(&[&a, &b]), name(&[&b, &a, &a]));
    assert_ne!(name(&[&a, &b]), name(&[&a]));
    let long = PauseSubject::Object { kind: "Deployment", name: "x".repeat(253) };
    assert!(!long.pause(None, None).alone().validate().has_errors() && long.pause_name().len() <= 253);
}

#[test]
fn gaps_overlaps_and_label_limits_show_in_namespace_ownership() {
    let shard = |name, namespaces: &[&str], labels: Value| {
        let on_namespace = json!([{"key": keys::NAMESPACE, "operator": "In", "values": namespaces}]);
        let pods = json!([{"apiGroups": [""], "resources": ["pods"]}]);
        let limits = json!([
            {"selector": {"matchExpressions": on_namespace}},
            {"relateResources": pods, "selector": {"matchLabels": labels}},
        ]);
        observed(name, json!({"limits": limits})).resource
    };
    let shards = vec![
        shard("x", &["a", "b"], json!({})),
        shard("y", &["b"], json!({})),
        shard("z", &["c"], json!({"tier": "gold"})),
    ];
    let found = ownerships(
        &PolicyResources { shards, ..Default::default() },
        &["a", "b", "c", "d"].map(String::from),
    );
    let expected = json!([{
        "namespace": "ops", "operator": "", "unowned": ["d"], "contested": ["b"],
        "shards": [
            {"name": "x", "owns": ["a", "b"], "partly": []},
            {"name": "y", "owns": ["b"], "partly": []},
            {"name": "z", "owns": [], "partly": ["c"]},
        ],
    }]);
    assert_eq!(json!(found), expected);
}

#[test]
fn a_shards_load_is_its_own_objects_of_what_the_operator_watches_and_its_pods_recent_requests() {
    let shard = |name, namespace: &str, labels: Value| {
        let on_namespace = json!([{"key": keys::NAMESPACE, "operator": "In", "values": [namespace]}]);
        let limits = json!([{"selector": {"matchExpressions": on_namespace, "matchLabels": labels}}]);
        observed(name, json!({"selector": {}, "limits": limits, "shared": [{"resources": ["services"]}]}))
            .resource
    };
    let shards = vec![shard("x", "a", json!({})), shard("y", "b", json!({"tier": "gold"}))];
    let resources = PolicyResources { shards, ..Default::default() };
    let recent = json!({"requests": 90, "millis": 30_000, "watched": ["secrets", "services", "not/one"]});
    let report = json!({"shard": "x", "recent": recent, "tally": {"requests": 9000, "millis": 90_000}});
    let snapshots = [reporting(serde_json::from_value(report).unwrap())];

    let (mut counter, secrets) = (ObjectCounter::new(&resources, &snapshots), "secrets".parse().unwrap());
    let objects =
        [("a", "gold"), ("a", "lead"), ("a", "iron"), ("b", "gold"), ("b", "lead"), ("ops", "gold")]
            .map(|(namespace, tier)| json!({"metadata": {"namespace": namespace, "labels": {"tier": tier}}}));
    objects.chunks(2).for_each(|page| counter.add(&secrets, page));
    assert_eq!(counter.resources(), [secrets]);

    let mut ownership = ownerships(&resources, &[]).remove(0);
    counter.fill_in(&mut ownership);
    fill_in_requests(&mut ownership, &snapshots);
    let size = objects[0].to_string().len();
    assert_eq!(
        json!([ownership.shards[0].load, ownership.shards[1].load]),
        json!([{"objects": 3, "bytes": 3 * size, "requestsPerSecond": 3.0}, {"objects": 1, "bytes": size}])
    );
    assert_eq!(imbalance(&ownership), [("objects", 1.5), ("bytes", 1.5)]);
}

/// What the doctor says of `pod` beside a CircuitBreaker for `app=db`.
fn causes(pod: core::Pod) -> Vec<(FindingCause, String)> {
    let breakers = vec![observed("guard", json!({"selector": {"matchLabels": {"app": "db"}}}))];
    let snapshot = NamespaceSnapshot { name: "ops".to_owned(), breakers, ..NamespaceSnapshot::default() };
    let examined = ExaminedNamespace {
        snapshot,
        labels: Some(Default::default()),
        pods: vec![pod],
        ..ExaminedNamespace::default()
    };
    let findings = diagnose(&ClusterSnapshot { namespaces: vec![examined], ..ClusterSnapshot::default() });
    findings.into_iter().filter(|it| it.object == "Pod/db-0").map(|it| (it.cause, it.message)).collect()
}

#[test]
fn the_doctor_tells_the_ways_of_having_no_agent_apart() {
    let labelled = |labels: Value| json!({"/metadata/labels": labels});
    let metadata = json!({"name": "db-0", "annotations": {keys::ENABLE_PROXY: "true"}});
    let sidecar = json!({"containers": [], "initContainers": [{"name": "ctrlmesh-proxy"}]});
    for (more, expected) in [
        (labelled(json!({keys::ENABLE_PROXY: "true"})), Some((FindingCause::NotInjected, "created before"))),
        (
            labelled(json!({keys::ENABLE_PROXY: "True"})),
            Some((FindingCause::NotOptedIn, "only \"true\" counts")),
        ),
        (labelled(json!({keys::ENABLE_PROXY: "false", "app": "db"})), None),
        (labelled(json!({"app": "db"})), Some((FindingCause::NotOptedIn, "CircuitBreaker/guard selects it"))),
        (labelled(json!({"app": "web"})), None),
        (json!({"metadata": metadata}), Some((FindingCause::NotOptedIn, "only in a namespace"))),
        (
            json!({"/metadata/labels": {"app": "db"}, "spec": sidecar}),
            Some((FindingCause::FilePolicy, "ignores")),
        ),
    ] {
        let found = causes(pod(more));
        assert_eq!(found.iter().map(|it| it.0).collect::<Vec<_>>(), Vec::from_iter(expected.map(|it| it.0)));
        assert!(expected.is_none_or(|(_, text)| found[0].1.contains(text)), "{found:?}");
    }
}

#[test]
fn the_doctor_reports_a_container_that_is_failing_and_not_one_that_once_did() {
    let failed = json!({"terminated": {"exitCode": 1, "message": "trying\nno backend works\n"}});
    let exited = Some("ctrlmesh-init exited with 1: no backend works");
    for (state, last, expected) in [
        (failed.clone(), json!({}), exited),
        (json!({"waiting": {"reason": "CrashLoopBackOff"}}), failed.clone(), exited),
        (
            json!({"waiting": {"reason": "ErrImagePull"}}),
            json!({}),
            Some("ctrlmesh-init cannot start (ErrImagePull)"),
        ),
        (json!({"waiting": {"reason": "PodInitializing"}}), json!({}), None),
        (json!({"terminated": {"exitCode": 0}}), failed.clone(), None),
    ] {
        let init = json!({"name": "ctrlmesh-init", "state": state, "lastState": last});
        let found = causes(pod(json!({"status": {"phase": "Pending", "initContainerStatuses": [init]}})));
        assert_eq!(found, Vec::from_iter(expected.map(|it| (FindingCause::ContainerFailed, it.to_owned()))));
    }
}

#[test]
fn a_shared_cluster_scoped_resource_gives_no_shard_a_namespace() {
    let resources = json!({"apiGroups": ["example.com"], "resources": ["certificates", "clusterissuers"]});
    let root = json!({
        "prefix": "db", "targetStatefulSet": "db", "auto": {"shardingSize": 2, "everyShardReplicas": 1},
        "resourceSelector": [{"relateResources": [resources]}],
    });
    let shared = json!([{"apiGroups": ["example.com"], "resources": ["clusterissuers"]}]);
    let root = observed("root", json!({"root": root, "shared": shared})).resource;
    let resources = ctrlmesh_policy::resources::PolicyResources { shards: vec![root], ..Default::default() };
    let ownership = ownerships(&resources, &["default".to_owned(), "team-a".to_owned()]).remove(0);
    let owned: Vec<_> =
        ownership.shards.iter().map(|it| (Vec::from_iter(&it.owns), it.partly.len())).collect();
    assert_eq!(owned, [(vec![&"default".to_owned()], 0), (vec![&"team-a".to_owned()], 0)]);
}

#[test]
fn by_object_each_shard_has_a_part_of_a_namespace_and_buckets_move() {
    let owned = |shards: u32| {
        let root = json!({
            "prefix": "db", "targetStatefulSet": "db", "auto": {"shardingSize": shards, "by": "Object"},
            "resourceSelector": [{"relateResources": [{"resources": ["pods"]}]}],
        });
        let shards = vec![observed("root", json!({"root": root})).resource];
        ownerships(&PolicyResources { shards, ..Default::default() }, &["shop".to_owned()])
    };
    let (two, three) = (owned(2), owned(3));
    assert!(two[0].contested.is_empty() && two[0].shards.iter().all(|it| it.partly.contains("shop")));
    assert_eq!([moved_object_buckets(&two, &three), moved_object_buckets(&[], &[])], [Some(85), None]);
}
