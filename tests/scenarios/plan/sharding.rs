//! Operators that must not be sharded, or not in the obvious way.

use ctrlmesh_api::resource::API_VERSION;
use ctrlmesh_tests::{Node, Result, Value, json};

use super::{HOME, TENANTS, assert_no_real_write, echo, install, items, plan, run, script_operator, text};

const SUMS: &str = r#"
    kubectl get widgets -A --watch >/dev/null &
    total=$(kubectl get widgets -A -o name | busybox wc -l)
    kubectl patch configmap total -p "{\"data\": {\"widgets\": \"$total\"}}"
    stay"#;

/// Each tenant has a ConfigMap for its Widget, and those of tenants with no Widget are deleted.
const SWEEPS: &str = r#"
    kubectl get widgets -A --watch >/dev/null &
    kubectl get configmaps -A -l child --watch >/dev/null &
    namespaces='jsonpath={.items[*].metadata.namespace}'
    parents=" $(kubectl get widgets -A -o "$namespaces") "
    for it in $(kubectl get configmaps -A -l child -o "$namespaces"); do
      case "$parents" in *" $it "*) ;; *) kubectl delete configmap child -n "$it" --wait=false || true ;; esac
    done
    stay"#;

#[tokio::test]
async fn with_sidecars() -> Result<()> {
    Node::run(async |node| sum_and_sweep(node, "sidecar").await).await
}

#[tokio::test]
async fn in_node_mode() -> Result<()> {
    Node::run(async |node| sum_and_sweep(node, "node").await).await
}

async fn sum_and_sweep(node: &Node, mode: &str) -> Result<()> {
    node.client_namespace(HOME).await?;
    install(node, mode).await?;
    let config_map = |metadata: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"widgets": "6"}});
    node.admin().create(config_map(json!({"namespace": HOME, "name": "total"}))).await?;
    for namespace in TENANTS {
        node.admin()
            .create(config_map(json!({"namespace": namespace, "name": "child", "labels": {"child": ""}})))
            .await?;
    }
    for (name, script) in [("sums", SUMS), ("sweeps", SWEEPS)] {
        node.admin().create(script_operator(name, script)).await?;
    }

    let sums = plan(node, &under_a_root("sums"), 3).await?;
    let (total, field) = (&sums["changes"][0], &sums["changes"][0]["fields"][0]);
    assert_eq!(
        (text(&total["name"]), text(&field["path"]), text(&field["before"])),
        ("total", "data.widgets", "6")
    );
    assert_eq!((items(&sums["changes"]).count(), items(&total["shards"]).count()), (1, 3));

    let sweeps = plan(node, &under_a_root("sweeps"), 3).await?;
    assert_eq!(sweeps["counts"], json!({"create": 0, "change": 0, "delete": 6}));
    assert!(items(&sweeps["changes"]).all(|it| it["refusals"][0]["by"] == "fence"), "{sweeps:#}");

    let refused = run(node, "ctrlmesh adopt deployment/sums --apply").await?;
    assert!(
        refused.code == 3 && refused.stdout.contains("data.widgets of configmaps widget-system/total"),
        "{refused:?}"
    );
    assert!(
        refused.stdout.contains("kind: CircuitBreaker") && !refused.stdout.contains("kind: ShardingConfig")
    );
    assert_eq!(node.kubectl(&["get", "ctrlmesh", "-n", HOME, "-o", "name"]).await?, "");

    let adopted = run(node, "ctrlmesh adopt deployment/sweeps").await?;
    assert!(
        adopted.code == 0 && adopted.stdout.contains(r#"- {apiGroups: [""], resources: ["configmaps"]}"#),
        "{adopted:?}"
    );
    assert_no_real_write(node)
}

/// The command that plans three shards of `operator`, which divide Widgets.
fn under_a_root(operator: &str) -> String {
    let root = json!({
        "prefix": operator, "targetDeployment": operator,
        "auto": {"shardingSize": 3, "everyShardReplicas": 1, "strategy": "Consistent"},
        "resourceSelector": [{"relateResources": [{"apiGroups": ["example.com"], "resources": ["widgets"]}]}],
    });
    let root = json!({"apiVersion": API_VERSION, "kind": "ShardingConfig", "metadata": {"name": operator}, "spec": {"root": root}});
    format!("{} | ctrlmesh plan deployment/{operator} -f -", echo(&[root]))
}
