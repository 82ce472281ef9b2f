use std::collections::BTreeMap;

use ctrlmesh_api::resource::ShardingUnit;
use ctrlmesh_policy::lock::LockResource;
use serde_json::{Value, json};

use super::*;
use crate::compare::{Plan, PlannedChange, PlannedRefusal, ShadowOutcome};
use crate::record::{RefusedBy, UsedLock, WriteKind, WrittenObjectKey};
use crate::shadow::OperatorSetup;

const DATABASES: &str = "databases.example.com";

/// An operator of Databases, which own StatefulSets and some Secrets, and select monitors from anywhere.
fn operator() -> (ShadowOutcome, BTreeMap<String, ResourceEvidence>) {
    let status_by = |manager: &str| json!({"managedFields": [{"manager": manager, "subresource": "status"}]});
    let owned_by = |api: &str, kind: &str| json!({"ownerReferences": [{"apiVersion": api, "kind": kind, "name": "a", "uid": "1"}]});
    let of_database = || owned_by("example.com/v1", "Database");
    let resources: [(&str, &str, Vec<Value>); 8] = [
        (DATABASES, "Database", vec![status_by("db-operator-status")]),
        ("statefulsets.apps", "StatefulSet", vec![of_database(), json!({})]),
        ("pods", "Pod", vec![owned_by("apps/v1", "StatefulSet")]),
        ("secrets", "Secret", vec![of_database(), json!({})]),
        ("services", "Service", vec![status_by("cloud-controller")]),
        ("monitors.example.com", "Monitor", vec![json!({})]),
        ("backups.example.com", "Backup", vec![]),
        ("classes.example.com", "Class", vec![status_by("db-operator")]),
    ];
    let evidence = resources.map(|(name, kind, objects)| {
        let mut evidence =
            ResourceEvidence::new(kind, name.split_once('.').unwrap_or_default().1, kind != "Class");
        for mut object in objects {
            object["namespace"] = "shop".into();
            evidence.add(&serde_json::from_value(object).unwrap(), "ops");
        }
        (name.to_owned(), evidence)
    });
    let mut shadow = ShadowOutcome { pod: "shadow-0".into(), ..Default::default() };
    shadow.recording.programs.insert("db-operator".into());
    (shadow, evidence.into())
}

/// Runs a search in which `plan` says what each division leads to.
fn search(plan: impl Fn(&[&str]) -> Plan) -> (SearchStep, Vec<String>) {
    let (shadow, evidence) = operator();
    let mut search = DivisionSearch::new(Division::from_evidence(&shadow.recording, &evidence), &evidence);
    for _ in 0..10 {
        let divided: Vec<_> = search.division().divided().cloned().collect();
        match search.step(&plan(&divided.iter().map(String::as_str).collect::<Vec<_>>())) {
            SearchStep::PlanAgain => {}
            end => return (end, divided),
        }
    }
    panic!("the search does not end");
}

fn deleting(resources: &[&str], is_fenced: bool) -> Plan {
    let change = |resource: &&str| PlannedChange {
        object: WrittenObjectKey {
            resource: (*resource).into(),
            namespace: "shop".into(),
            name: "x".into(),
            ..Default::default()
        },
        kind: WriteKind::Delete,
        refusals: Vec::from_iter(is_fenced.then(|| PlannedRefusal {
            by: RefusedBy::Fence,
            message: String::new(),
            shards: vec![],
        })),
        ..Default::default()
    };
    Plan { changes: resources.iter().map(change).collect(), ..Plan::default() }
}

#[test]
fn only_what_is_reconciled_and_what_it_owns_is_divided() {
    assert_eq!(
        search(|_| Plan::default()),
        (SearchStep::Proven, vec![DATABASES.into(), "pods".into(), "statefulsets.apps".into()])
    );
}

#[test]
fn what_is_read_across_namespaces_or_makes_a_difference_is_backed_off() {
    let (end, divided) = search(|divided| {
        let read = divided.contains(&"pods").then(|| ("pods".to_owned(), "bank".to_owned()));
        Plan { reads_outside_shard: read.into_iter().collect(), ..Plan::default() }
    });
    assert_eq!((end, divided), (SearchStep::Proven, vec![DATABASES.into(), "statefulsets.apps".into()]));

    let (end, divided) = search(|divided| deleting(&divided[1..], false));
    assert_eq!((end, divided), (SearchStep::Proven, vec![DATABASES.into()]));
}

#[test]
fn swept_children_are_divided_with_their_parents_unless_they_are_cluster_scoped() {
    let sweeping = |resource| {
        search(
            |divided| if divided.contains(&resource) { Plan::default() } else { deleting(&[resource], true) },
        )
    };
    let (end, divided) = sweeping("secrets");
    assert!(end == SearchStep::Proven && divided.contains(&"secrets".to_owned()));
    assert_eq!(
        sweeping("classes.example.com").0,
        SearchStep::Unshardable("a shard would delete classes.example.com shop/x".into())
    );
}

#[test]
fn the_proposal_is_a_valid_policy_whatever_the_names() {
    let (mut shadow, evidence) = operator();
    let lock = |resource, name: &str| UsedLock {
        resource,
        namespace: "ops".into(),
        name: name.into(),
        is_held: true,
    };
    let peering = LockResource::new("kopf.dev", "clusterkopfpeerings");
    shadow.recording.progress.locks = vec![
        lock(LockResource::Leases, "beat-shadow-0"),
        lock(LockResource::Leases, "no"),
        lock(peering, "123"),
    ];
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "on"}}});
    let workload =
        json!({"kind": "Deployment", "metadata": {"name": "null", "namespace": "1e3"}, "spec": spec});
    let mut division = Division::from_evidence(&shadow.recording, &evidence);
    division.set("services", false, "a\nkind: Evil".into());
    let setup = OperatorSetup { workload, ..Default::default() };
    let proposal = PolicyProposal {
        setup: &setup,
        shadow: &shadow,
        evidence: &evidence,
        division: &division,
        shards: 3,
        by: ShardingUnit::Namespace,
    };

    let policy =
        ctrlmesh_policy::load(format!("{}---\n{}", proposal.root(), proposal.breaker()).as_bytes()).unwrap();
    assert_eq!(policy.validate().0, []);
    let locks: Vec<_> = policy.shards[0].spec.locks().into_iter().map(|it| it.name).collect();
    assert!(locks.len() == 2 && locks.contains(&"no".into()) && locks.contains(&"123".into()), "{locks:?}");
    assert_eq!(OperatorSetup { policy, ..setup.clone() }.shards().len(), 3);
    assert_eq!(proposal.workload_patch(true)["spec"]["replicas"], 6);
}

#[test]
fn objects_are_divided_one_by_one_if_one_namespace_has_most_of_many() {
    let (shadow, mut evidence) = operator();
    let division = &Division::from_evidence(&shadow.recording, &evidence);
    let mut busiest = |counts: [usize; 3]| {
        evidence.get_mut(DATABASES).unwrap().objects =
            ["a", "b", "c"].map(String::from).into_iter().zip(counts).collect();
        division.busiest_namespace(&evidence).map(String::from)
    };
    assert_eq!([[5, 0, 0], [30, 20, 10], [20, 31, 10]].map(&mut busiest), [None, None, Some("b".into())]);

    let workload = json!({"kind": "Deployment", "metadata": {"name": "db", "namespace": "ops"}});
    let (setup, by) = (&OperatorSetup { workload, ..Default::default() }, ShardingUnit::Object);
    let root = PolicyProposal { setup, shadow: &shadow, evidence: &evidence, division, shards: 3, by }.root();
    let policy = ctrlmesh_policy::load(root.as_bytes()).unwrap();
    assert_eq!(policy.validate().0, []);
    assert!(policy.shards[0].spec.root.as_ref().unwrap().is_by_object());

    // The objects of a cluster-scoped resource are not really looked at.
    evidence.retain(|_, it| it.is_namespaced);
    assert_eq!(division.obstacle_by_object(&shadow.recording, &evidence), None);
    let unowned = json!({"namespace": "b", "managedFields": [{"manager": "db-operator"}]});
    evidence.get_mut("secrets").unwrap().add(&serde_json::from_value(unowned).unwrap(), "ops");
    let obstacle = division.obstacle_by_object(&shadow.recording, &evidence);
    assert_eq!(obstacle.as_deref(), Some("the operator writes secrets that have no owner"));
}
