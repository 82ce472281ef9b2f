//! The last release is upgraded to this checkout by the steps in `CHANGELOG.md`, under a sharded operator that is
//! writing and has an open breaker.
//!
//! Needs: node, previous-source, ctrlmesh:previous, ctrlmesh:dev, widget-operator:v1

mod breaker;
mod load;

use std::collections::BTreeSet;
use std::env;

use anyhow::{Context, ensure};
use ctrlmesh_tests::manifest::resource;
use ctrlmesh_tests::{Node, Result, Value, eventually, json, sandbox};

use self::breaker::OpenBreaker;
use self::load::WidgetLoad;

const HOME: &str = "widget-system";
const ROOT: &str = "/apis/ctrlmesh.kusionstack.io/v1alpha1/namespaces/widget-system/shardingconfigs/widgets";
const PODS: usize = 4;
const CHART: &str = "deploy/helm/ctrlmesh";

#[tokio::test]
async fn sidecars() -> Result<()> {
    Node::run(async |node| upgrade_under_load(node, "sidecar", "--set mode=sidecar").await).await
}

/// With `--reuse-values`, the new templates get none of the new chart's defaults.
#[tokio::test]
async fn node_mode_with_the_old_values() -> Result<()> {
    Node::run(async |node| upgrade_under_load(node, "node", "--reuse-values").await).await
}

async fn upgrade_under_load(node: &Node, mode: &str, helm_flags: &str) -> Result<()> {
    install_the_last_release(node, mode).await?;
    let (breaker, load) = (OpenBreaker::open(node).await?, WidgetLoad::new(node));
    // A new leader reconciles everything, so a Widget that was missed shows only until the pods are replaced.
    let check = async |when: &str| {
        load.until_reconciled().await.context(when.to_owned())?;
        breaker.assert_open().await.context(when.to_owned())
    };
    load.during(async {
        check("before the upgrade").await?;
        let old_pods = pod_uids(node).await?;
        upgrade_the_chart(node, helm_flags).await?;
        check("after the chart's upgrade").await?;
        ensure!(pod_uids(node).await? == old_pods, "the upgrade replaced a pod of the operator");
        restart_the_operator(node).await?;
        check("after the restart").await
    })
    .await?;
    load.assert_none_lost_or_doubled().await?;
    breaker.assert_only_a_reset_closes_it().await
}

/// The root as the last release allowed it, with no `resourceSelector`.
fn old_root() -> Value {
    let auto = json!({"shardingSize": 2, "everyShardReplicas": PODS / 2});
    let root = json!({"prefix": "widgets", "targetStatefulSet": "widget-operator", "auto": auto});
    let spec = json!({"controller": {"leaderElectionName": "widget-operator-lock"}, "root": root});
    let mut config = resource("ShardingConfig", "widgets", spec);
    config["metadata"]["namespace"] = HOME.into();
    config
}

async fn install_the_last_release(node: &Node, mode: &str) -> Result<()> {
    let chart = format!("{}/{}/{CHART}", sandbox::CACHE, env::var("CTRLMESH_PREVIOUS_SOURCE")?);
    node.shell(&format!(
        "helm install ctrlmesh {chart} -n ctrlmesh-system --create-namespace --set image.tag=previous --set mode={mode} --wait
         kubectl apply -f examples/operator/deploy/crd.yaml -f examples/operator/deploy/rbac.yaml
         kubectl wait --for condition=Established crd/widgets.example.com"
    ))
    .await?;
    node.until_the_manager_is_reachable().await?;
    node.apply(&old_root().to_string()).await?;
    let template = json!({"metadata": {"labels": {"ctrlmesh.kusionstack.io/enable-proxy": "true"}}});
    let patch = json!({"spec": {"replicas": PODS, "template": template}});
    let manifest =
        format!("kubectl patch --local -f examples/operator/deploy/statefulset.yaml -o yaml -p '{patch}'");
    node.shell(&format!("{manifest} | kubectl apply -f -")).await?;
    until_the_shards_are_settled(node).await?;
    until_the_image_is(node, "ctrlmesh:previous", &[Node::SYSTEM, HOME]).await
}

async fn upgrade_the_chart(node: &Node, helm_flags: &str) -> Result<()> {
    // "Unmeshed and unselected pods count in a handover", and "Resources in a cluster have size limits".
    println!("{}", node.shell("ctrlmesh doctor -A").await?);
    let found = node.shell("kubectl get ctrlmesh -A -o yaml | ctrlmesh check - || true").await?;
    ensure!(
        found.contains("rejected: 1 error,") && found.contains("resourceSelector: is required"),
        "{found}"
    );
    node.shell(&format!(
        "helm upgrade ctrlmesh {CHART} -n ctrlmesh-system {helm_flags} --set image.tag=dev --wait"
    ))
    .await?;
    until_the_image_is(node, "ctrlmesh:dev", &[Node::SYSTEM]).await?;

    // "A root says what it divides".
    let selector = json!([{"relateResources": [{"apiGroups": ["*"], "resources": ["*"]}]}]);
    let is_explicit = |root: &Value| root["spec"]["root"]["resourceSelector"] == selector;
    node.until("the manager has made the root explicit", ROOT, is_explicit).await?;
    let mut root = old_root();
    root["spec"]["root"]["resourceSelector"] = selector;
    node.apply(&root.to_string()).await?;
    until_the_shards_are_settled(node).await
}

/// "A shard writes only what it owns".
async fn restart_the_operator(node: &Node) -> Result<()> {
    node.shell(
        "kubectl rollout restart -n widget-system statefulset/widget-operator
         kubectl rollout status -n widget-system statefulset/widget-operator --timeout=5m",
    )
    .await?;
    until_the_shards_are_settled(node).await?;
    until_the_image_is(node, "ctrlmesh:dev", &[HOME]).await?;
    println!("{}", node.shell("ctrlmesh status -n widget-system; ctrlmesh doctor -A").await?);
    Ok(())
}

/// Waits until every pod is ready, and the manager has found nothing to hand over for the root as it is now.
async fn until_the_shards_are_settled(node: &Node) -> Result<()> {
    node.ready_pods(HOME, "app=widget-operator", PODS).await?;
    let wait = |condition| {
        format!("kubectl wait -n {HOME} shardingconfig/widgets --timeout=90s --for condition={condition}")
    };
    node.shell(&["Valid", "Settled", "InSync"].map(wait).join("\n")).await.map(drop)
}

/// Waits until `image` is the only one of ctrlmesh's in the pods of `namespaces`.
async fn until_the_image_is(node: &Node, image: &str, namespaces: &[&str]) -> Result<()> {
    for namespace in namespaces {
        eventually(&format!("{namespace} runs {image}"), || async {
            let query = "jsonpath={.items[*].spec['initContainers','containers'][*].image}";
            let all = node.kubectl(&["get", "pods", "-n", namespace, "-o", query]).await?;
            let ours: BTreeSet<_> = all.split(' ').filter(|it| it.starts_with("ctrlmesh:")).collect();
            ensure!(ours == [image].into(), "it runs {all}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

async fn pod_uids(node: &Node) -> Result<Vec<Value>> {
    let pods = node.ready_pods(HOME, "app=widget-operator", PODS).await?;
    Ok(pods.iter().map(|pod| pod["metadata"]["uid"].clone()).collect())
}

fn widget(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": namespace, "name": name}})
}

/// The audit events of the operator's writes in `namespace`, with any answer, in order.
fn status_writes(node: &Node, namespace: &str) -> Result<Vec<Value>> {
    let mut events = node.cluster().audit(&format!("/namespaces/{namespace}/widgets/"))?;
    events.retain(|event| event["verb"] == "update" && event["objectRef"]["subresource"] == "status");
    events.sort_by_key(|event| event["requestReceivedTimestamp"].to_string());
    Ok(events)
}
