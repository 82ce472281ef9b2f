//! Tests of `ctrlmesh explain` against the example policies.

use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::keys;
use ctrlmesh_policy::load;

use super::*;

const ROOT: &str = include_str!("../../../examples/policies/root.yaml");
const SHARDS: &str = include_str!("../../../examples/policies/shard.yaml");
const BREAKER: &str = include_str!("../../../examples/policies/breaker.yaml");
const SHADOW: &str = include_str!("../../../examples/policies/shadow.yaml");

/// Reads `VERB RESOURCE [NAME] [-n NAMESPACE]`.
fn question(line: &str) -> Result<RequestToExplain, String> {
    let (words, namespace) = line.split_once(" -n ").map_or((line, None), |(words, it)| (words, Some(it)));
    let words: Vec<_> = words.split(' ').collect();
    RequestToExplain::parse(words[0], words[1], words.get(2).copied(), namespace)
}

fn ask(policy: &str, line: &str, pod: Option<&PodIdentity>) -> ExplainResult {
    explain(&load(policy.as_bytes()).unwrap(), &question(line).unwrap(), pod).unwrap()
}

#[test]
fn a_question_is_read_as_kubectl_would() {
    for (line, expected) in [
        ("DELETE deploy/web -n a", r#"delete deployments.apps "web" in namespace "a""#),
        ("patch pods/status web -n a", r#"patch pods/status "web" in namespace "a""#),
        ("get pods/exec -n a", r#"create pods/exec in namespace "a""#),
        ("watch events", "watch events"),
        ("delete node n1 -n a", r#"delete nodes "n1""#),
        ("update caches.example.com -n a", r#"update caches.example.com in namespace "a""#),
    ] {
        assert_eq!(question(line).unwrap().request.to_string(), expected);
    }
    for (line, expected) in [
        ("delete pods", "say which with -n"),
        ("list podz", r#"did you mean "pods"?"#),
        ("list caches", "give its plural and group"),
        ("* pods", "one verb and one resource"),
        ("list *", "one verb and one resource"),
    ] {
        assert!(question(line).unwrap_err().contains(expected), "{line}");
    }
}

#[test]
fn the_owner_comes_first() {
    use ShardVisibility::{All, None, Some};
    for (policy, line, first, shares) in [
        (ROOT, "delete pods -n team-a", "cache-2-normal", &[All, None, None, None][..]),
        (ROOT, "list caches.example.com -n staging", "cache-0-canary", &[All, None, None, None]),
        (ROOT, "list secrets -n staging", "cache-0-canary", &[All; 4]),
        (ROOT, "watch sts", "cache-0-canary", &[Some; 4]),
        (SHARDS, "list services -n ingress", "tenants", &[All, All]),
        (SHARDS, "list pods -n ingress", "others", &[All, None]),
        (&SHARDS.replace("pods, services", "'*'"), "delete ns default", "others", &[All, None]),
        (&SHARDS.replace("pods, services", "'*'"), "delete nodes shop", "tenants", &[All, All]),
        (&SHARDS.replace("pods, services", "nodes"), "delete nodes n1", "others", &[All, None]),
        (&SHARDS.replace(keys::NAMESPACE, "team"), "list pods -n shop", "tenants", &[Some, Some]),
    ] {
        let shards = ask(policy, line, Option::None).shards;
        assert_eq!(shards.iter().map(|it| it.holds).collect::<Vec<_>>(), shares, "{line}");
        assert_eq!(shards[0].name, first, "{line}");
    }
}

#[test]
fn a_shard_that_does_not_own_the_object_is_told_what_happens() {
    for (policy, line, expected) in [
        (SHARDS, "delete pods -n shop", "refused (fenceWrites)"),
        (ROOT, "delete pods -n shop", "refused (fenceWrites)"),
        (
            &ROOT.replace("\n  root:", "\n  fenceWrites: false\n  root:"),
            "delete pods -n shop",
            "passes and is counted",
        ),
        (ROOT, "delete clusterroles viewer", "no shard may delete it"),
        (SHARDS, "get pods -n shop", "never filtered"),
        (SHARDS, "watch pods -n shop", "no objects"),
        (ROOT, "watch pods", "; the apiserver leaves out "),
        (&ROOT.replace("\n  root:", "\n  filter: Labels\n  root:"), "watch sts", "once they are labelled"),
        (SHARDS, "update leases queue-operator -n operators", "renamed queue-operator---others"),
    ] {
        let effect = ask(policy, line, None).shards.pop().unwrap().effect;
        assert!(effect.contains(expected), "{line}: {effect}");
    }
}

#[test]
fn breakers_for_different_pods_are_explained_apart() {
    let policy = [BREAKER, SHADOW].join("---\n");
    let pod_groups = ask(&policy, "delete pods -n shop", None).pod_groups;
    let outline: Vec<_> = pod_groups
        .iter()
        .map(|it| (&*it.pods, it.explanation.rules.len(), it.explanation.notes.len()))
        .collect();
    assert_eq!(
        outline,
        [("pods with app=queue-operator", 1, 0), ("pods with app=queue-operator-next", 0, 1)]
    );
    assert_eq!(ask(&policy, "get pods -n shop", None).pod_groups, []);
}

#[test]
fn one_pod_is_told_its_shard_and_what_passes_it_by() {
    let labels = [(keys::POD_NAME.to_owned(), "queue-operator-1".to_owned())].into();
    let pod = PodIdentity { name: "queue-operator-1".to_owned(), namespace: "operators".to_owned(), labels };
    let answer = ask(&[SHARDS, BREAKER].join("---\n"), "delete pods -n shop", Some(&pod));
    assert_eq!(
        answer.notes,
        ["this pod holds the shard others", "CircuitBreaker guardrails does not select this pod"]
    );
    assert_eq!(answer.pod_groups, []);
}

#[test]
fn the_faults_that_would_strike_are_named() {
    let policy = "apiVersion: ctrlmesh.kusionstack.io/v1alpha1\nkind: FaultInjection\nmetadata: {name: flaky}\n\
        spec: {selector: {matchLabels: {app: db}}, httpFault: [\
        {resourceRules: [{verbs: [update]}], abort: {httpStatus: 500, percent: 25, afterCommit: true}},\
        {resourceRules: [{resources: [pods]}], name: lost, watch: {dropAfter: 5s}}]}";
    let faults = |line| -> Vec<_> {
        let pod_groups = ask(policy, line, None).pod_groups;
        let all = pod_groups.iter().flat_map(|it| it.faults.iter().map(move |fault| (&it.pods, fault)));
        all.map(|(pods, it)| format!("{pods}: {}: {}", it.fault, it.effect)).collect()
    };
    assert_eq!(
        faults("update pods -n a"),
        [
            "pods with app=db: FaultInjection flaky, httpFault[0]: fails 25% with 500 after the write is applied"
        ]
    );
    assert_eq!(
        faults("watch pods"),
        ["pods with app=db: FaultInjection flaky, lost: cuts the watch off after 5s"]
    );
    assert!(faults("get pods -n a").is_empty() && faults("update leases -n a").is_empty());
}

#[test]
fn by_object_the_chain_of_controllers_decides() {
    use ShardVisibility::{All, None, Some};
    use WriteVerdict::{Allowed, DependsOnName, Refused};
    let manual = include_str!("../../../docs/by-object.md").split("```").nth(1).unwrap();
    let policy = manual.trim_start_matches("yaml").replace("followReplicas: true", "shardingSize: 2");
    // In the namespace `shop`, `web` and `web-7f` are in the first shard, and `db` in the second.
    for (line, chain, expected) in [
        ("update deploy/db -n shop", "", [(None, Refused), (All, Allowed)]),
        ("update rs/db -n shop", "Deployment/web", [(All, Allowed), (None, Refused)]),
        ("create pods -n shop", "ReplicaSet/web-7f Deployment.apps/db", [(All, Refused), (All, Allowed)]),
        ("create deploy -n shop", "", [(Some, DependsOnName), (Some, DependsOnName)]),
    ] {
        let question =
            chain.split_whitespace().try_fold(question(line).unwrap(), RequestToExplain::controlled_by);
        let mut shards =
            explain(&load(policy.as_bytes()).unwrap(), &question.unwrap(), Option::None).unwrap().shards;
        shards.sort_by_key(|it| it.name.clone());
        assert_eq!(Vec::from_iter(shards.iter().map(|it| (it.holds, it.write.unwrap()))), expected, "{line}");
    }
    assert!(
        question("get pods -n a").unwrap().controlled_by("Widget/a").unwrap_err().contains("add its group")
    );
}
