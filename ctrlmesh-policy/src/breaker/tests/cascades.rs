//! Which rules pay for what Kubernetes removes, and for how much.

use serde_json::json;

use super::*;

fn replica_set(image: &str, replicas: u32) -> StoredObject {
    let template = json!({"spec": {"containers": [{"image": image}]}});
    serde_json::from_value(json!({"spec": {"replicas": replicas, "template": template}})).unwrap()
}

#[test]
fn a_rule_that_counts_requests_neither_pays_for_a_cascade_nor_lifts_another() {
    let on_pods = |more| on_deletes("pods", 5, more).replace("[delete]", "[delete], resources: [pods]");
    let scale = request("PUT /apis/apps/v1/namespaces/a/deployments/b/scale");
    assert!(!TestAgent::new(&[&on_pods("triggerPolicy: LimiterOnly")]).rules.charges_scale_down(&scale));

    for (closer, expected) in [
        ("triggerPolicy: LimiterOnly", "all"),
        ("perObject: true", "all"),
        ("triggerPolicy: Normal", "pods"),
        ("triggerPolicy: ForceClosed", ""),
    ] {
        let (agent, mut cost) =
            (TestAgent::new(&[&on_deletes("all", 5, ""), &on_pods(closer)]), TokenCost::default());
        agent.rules.add_dependent(&mut cost, &ObjectRemoval::unknown(request(DELETE)));
        let paying: Vec<_> = cost.rule_costs.iter().map(|it| it.rule.name.as_str()).collect();
        assert_eq!(paying.join(" "), expected, "{closer}");
    }
}

#[test]
fn an_earlier_revision_is_free_to_scale_down_but_not_to_delete_with_its_pods() {
    let (write, deployment) =
        (request("PUT /apis/apps/v1/namespaces/a/replicasets/b"), replica_set("new", 30));
    let cost = |replicas, after: Option<&StoredObject>| -> u32 {
        let gone = WorkloadKind::ReplicaSet.shrinkage(
            &write,
            &replica_set("old", replicas),
            after,
            Some(&deployment),
        );
        gone.pods.iter().map(|it| it.count).sum()
    };
    assert_eq!([cost(30, Some(&replica_set("old", 0))), cost(30, None), cost(0, None)], [0, 30, 0]);
}

#[test]
fn deleting_a_volume_or_a_role_starts_no_search_for_dependents() {
    let compiled = TestAgent::new(&[&on_deletes("r", 5, "")]).rules;
    for (path, expected) in [
        ("/api/v1/persistentvolumes", None),
        ("/apis/storage.k8s.io/v1/volumeattachments", None),
        ("/apis/certificates.k8s.io/v1/certificatesigningrequests", None),
        ("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", None),
        ("/apis/example.com/v1/clusterrolebindings", Some(DeleteCascade::Dependents)),
    ] {
        assert_eq!(compiled.cascade(&request(&format!("DELETE {path}/a"))), expected, "{path}");
    }
}
