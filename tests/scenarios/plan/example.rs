//! Plans of the example operator's versions, its adoption, and a rollout that rehearses.

use std::process::Stdio;

use ctrlmesh_api::resource::keys;
use ctrlmesh_tests::{Node, Result, Value, json, until};

use super::{HOME, TENANTS, assert_no_real_write, install, items, plan, run, text, until_all_is_removed};

const PLAN: &str = "ctrlmesh plan deployment/widget-operator";
const WIDGETS: &str = "/apis/example.com/v1/widgets";
const ROOT: &str =
    "/apis/ctrlmesh.kusionstack.io/v1alpha1/namespaces/widget-system/shardingconfigs/widget-operator";

/// CI runs this one.
#[tokio::test]
async fn each_version_shows_what_it_would_do() -> Result<()> {
    Node::run(async |node| versions(node, "sidecar", 1).await).await
}

#[tokio::test]
async fn ten_times_with_sidecars() -> Result<()> {
    Node::run(async |node| versions(node, "sidecar", 10).await).await
}

#[tokio::test]
async fn ten_times_in_node_mode() -> Result<()> {
    Node::run(async |node| versions(node, "node", 10).await).await
}

async fn versions(node: &Node, mode: &str, times: usize) -> Result<()> {
    install(node, mode).await?;
    let before = node.admin().read(WIDGETS).await?["items"].take();
    for _ in 0..times {
        let printed = run(node, PLAN).await?;
        assert!(
            printed.code == 0 && printed.stdout.contains("No changes. 6 changes that today's"),
            "{printed:?}"
        );
    }

    let v2 = plan(node, &format!("{PLAN} --image widget-operator:v2"), 3).await?;
    assert_eq!(items(&v2["changes"]).map(|it| text(&it["namespace"])).collect::<Vec<_>>(), TENANTS);
    for change in items(&v2["changes"]) {
        assert_eq!(change["fields"], json!([{"path": "status.echo", "before": null, "after": ["HELLO"]}]));
    }

    let v3 = run(node, &format!("{PLAN} --image operator=widget-operator:v3")).await?;
    assert!(v3.code == 3 && v3.stdout.contains("\n- widgets.example.com team-1/sample\n"), "{v3:?}");
    assert!(v3.stdout.contains("0 to create, 0 to change, 6 to delete"), "{v3:?}");

    let without_name = "sed s/POD_NAME/OTHER/ examples/operator/deploy/deployment.yaml";
    let crashed = run(node, &format!("{without_name} | {PLAN} -f -")).await?;
    assert!(crashed.code == 1 && crashed.stdout.contains("Cannot tell"), "{crashed:?}");
    assert!(
        crashed.stdout.contains("changed operator crashed") && crashed.stdout.contains("POD_NAME is not set"),
        "{crashed:?}"
    );

    assert_eq!(node.admin().read(WIDGETS).await?["items"], before);
    assert_no_real_write(node)?;
    until_all_is_removed(node).await
}

#[tokio::test]
async fn shadows_harm_nothing_and_go_when_the_command_is_killed() -> Result<()> {
    Node::run(async |node| {
        install(node, "sidecar").await?;
        let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": HOME, "name": "all"}, "spec": {"minAvailable": 1, "selector": {}}});
        node.admin().create(budget).await?;
        node.kubectl(&["expose", "-n", HOME, "deployment/widget-operator", "--port=8081"]).await?;
        let mut command = node.command("ctrlmesh");
        command.args(["plan", "deployment/widget-operator", "-n", HOME, "--settle=4m"]).stderr(Stdio::null());
        let mut command = command.kill_on_drop(true).spawn()?;

        let shadows = format!("/api/v1/namespaces/{HOME}/pods?labelSelector={}", keys::PLAN);
        let are_running = |list: &Value| items(&list["items"]).filter(|it| it["status"]["phase"] == "Running").count() == 2;
        let running = node.until("both shadows run", &shadows, are_running).await?;
        let open_port = format!("/api/v1/namespaces/{HOME}/pods/{}:5441/proxy/plan", text(&running["items"][0]["metadata"]["name"]));
        assert_eq!(node.admin().get(open_port).send().await?.status, 403);
        // By the second renewal of the deadline, the controllers have long seen the shadows.
        let is_renewed = |list: &Value| list["items"][0]["spec"]["activeDeadlineSeconds"].as_u64() > Some(60);
        node.until("the plan keeps its Job", &format!("/apis/batch/v1/namespaces/{HOME}/jobs"), is_renewed).await?;
        let budget = node.admin().read(format!("/apis/policy/v1/namespaces/{HOME}/poddisruptionbudgets/all")).await?;
        assert_eq!((&budget["status"]["currentHealthy"], &budget["status"]["disruptionsAllowed"]), (&json!(1), &json!(0)));
        let slices = node.admin().read(format!("/apis/discovery.k8s.io/v1/namespaces/{HOME}/endpointslices")).await?;
        assert_eq!(items(&slices["items"][0]["endpoints"]).count(), 1);

        command.kill().await?;
        until_all_is_removed(node).await?;

        node.helm(&["uninstall", "ctrlmesh", "-n", Node::SYSTEM, "--wait"]).await?;
        let unmeshed = run(node, PLAN).await?;
        assert!(unmeshed.code == 1 && unmeshed.stderr.contains("install ctrlmesh's chart"), "{unmeshed:?}");
        assert_no_real_write(node)
    })
    .await
}

/// Without a leader election, each further unmeshed pod would work on every object.
#[tokio::test]
async fn adopting_starts_no_unmeshed_pod() -> Result<()> {
    Node::run(async |node| {
        install(node, "sidecar").await?;
        let unmeshed = format!("app=widget-operator,!{}", keys::INJECTED);
        let first = node.ready_pods(HOME, &unmeshed, 1).await?.remove(0);
        let mut watch = node.command("kubectl");
        watch.args(["get", "pods", "-n", HOME, "-l", &unmeshed, "--watch", "-o", "name"]);
        let mut watch = watch.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;

        let adopted = run(node, "ctrlmesh adopt deployment/widget-operator --apply").await?;
        assert_eq!(adopted.code, 0, "{adopted:?}");
        node.ready_pods(HOME, "app=widget-operator", 3).await?;

        assert!(watch.try_wait()?.is_none(), "the watch has ended early");
        watch.start_kill()?;
        let seen = String::from_utf8(watch.wait_with_output().await?.stdout)?;
        let first = format!("pod/{}", text(&first["metadata"]["name"]));
        assert!(!seen.is_empty() && seen.lines().all(|it| it == first), "{seen}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn it_is_adopted_and_then_a_rollout_rehearses() -> Result<()> {
    Node::run(async |node| {
        install(node, "sidecar").await?;
        let adopted = run(node, "ctrlmesh adopt deployment/widget-operator --shards 2 --apply").await?;
        assert!(adopted.code == 0 && adopted.stdout.contains(r#"leaderElectionName: "widget-operator-lock""#), "{adopted:?}");
        node.ready_pods(HOME, &format!("app=widget-operator,{}", keys::INJECTED), 2).await?;
        let writers = |list: &Value| items(&list["items"]).map(|it| it["status"]["reconciledBy"].to_string()).collect::<std::collections::BTreeSet<_>>().len();
        node.until("both shards have done their part", WIDGETS, |list| writers(list) == 2).await?;

        let analysis = json!({"checkIntervalSeconds": 10, "checkPassedTimes": 1});
        let rollout = json!({"rehearsal": {"maxChanges": 10, "settleSeconds": 4}, "analysis": analysis});
        node.kubectl(&["rollout", "pause", "-n", HOME, "deployment/widget-operator"]).await?;
        node.admin().merge(ROOT, json!({"spec": {"root": {"rollout": rollout}}})).await?;
        let watch = ["-n", HOME, "--watch", "--timeout=5m"].join(" ");
        let release = async |version: &str| {
            node.shell(&format!("kubectl set image -n {HOME} deployment/widget-operator operator=widget-operator:{version}; ctrlmesh rollout status {watch}")).await
        };
        release("v1").await?;

        let held = release("v3").await?;
        assert!(held.contains("needs approval") && held.contains("Rehearsal: 0 to create, 0 to change, 6 to delete."), "{held}");
        assert_eq!(items(&node.admin().read(WIDGETS).await?["items"]).count(), TENANTS.len());
        assert!(!node.admin().read(ROOT).await?["status"].to_string().contains("sample"));
        assert_eq!(plan(node, PLAN, 3).await?["counts"]["delete"], 6);

        node.admin().merge(ROOT, json!({"spec": {"root": {"rollout": {"rehearsal": {"maxChanges": 5}}}}})).await?;
        let held = release("v2").await?;
        assert!(held.contains("more than 5 objects") && held.contains("6 to change"), "{held}");
        node.shell(&format!("ctrlmesh rollout promote -n {HOME}; ctrlmesh rollout status {watch}")).await?;
        let is_echoed = || async { Ok(items(&node.admin().read(WIDGETS).await?["items"]).all(|it| it["status"]["echo"] == "HELLO")) };
        until("v2 has reached every shard", is_echoed).await?;
        assert_no_real_write(node)?;
        until_all_is_removed(node).await
    })
    .await
}

#[tokio::test]
async fn adopt_divides_by_object_where_one_namespace_has_most() -> Result<()> {
    Node::run(async |node| {
        install(node, "sidecar").await?;
        for number in 0..30 {
            let metadata = json!({"namespace": TENANTS[0], "name": format!("widget-{number}")});
            let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": {"message": "hi"}});
            node.admin().create(widget).await?;
        }
        let adopted = run(node, "ctrlmesh adopt deployment/widget-operator").await?;
        assert!(adopted.code == 0 && adopted.stdout.contains("by: Object}"), "{adopted:?}");

        // Each Widget's change shows once, in whichever shard has it.
        let policy = format!("printf %s '{}'", adopted.stdout.replace('\'', ""));
        let v2 = plan(node, &format!("{policy} | {PLAN} -f - --image widget-operator:v2"), 3).await?;
        assert_eq!(items(&v2["changes"]).count(), 30 + TENANTS.len());
        assert_no_real_write(node)
    })
    .await
}
