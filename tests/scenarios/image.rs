//! The images that the Dockerfiles make work on a kubelet.
//!
//! Needs: node, ctrlmesh:dev, widget-operator:v1, widget-operator:v2

use ctrlmesh_tests::{Node, Result, Value, json};

const PROGRAMS: [&str; 4] = ["ctrlmesh", "ctrlmesh-agent", "ctrlmesh-init", "ctrlmesh-manager"];
const IPTABLES: [&str; 4] = ["iptables-nft", "ip6tables-nft", "iptables-legacy", "ip6tables-legacy"];
/// It takes every extension that ctrlmesh-init's rules do.
const RULE: &str = "-t nat -A OUTPUT -p tcp --dport 443 -m owner --uid-owner 1 -j REDIRECT --to-ports 1";

#[tokio::test]
async fn hold_what_they_should() -> Result<()> {
    Node::run(async |node| {
        every_program_runs_without_root(node).await?;
        every_iptables_works(node).await?;
        there_is_no_shell(node).await?;
        the_operators_versions_differ(node).await
    })
    .await
}

async fn every_program_runs_without_root(node: &Node) -> Result<()> {
    let security = json!({"runAsNonRoot": true, "capabilities": {"drop": ["ALL"]}});
    let pod =
        complete(node, "programs", &PROGRAMS.map(|program| format!("{program} --version")), security).await?;
    assert_eq!(pod["status"]["phase"], "Succeeded");
    for program in PROGRAMS {
        let version = node.kubectl(&["logs", "programs", "--container", program]).await?;
        assert_eq!(version.trim(), format!("{program} {}", env!("CARGO_PKG_VERSION")));
    }
    Ok(())
}

async fn every_iptables_works(node: &Node) -> Result<()> {
    let security =
        json!({"runAsUser": 0, "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "NET_RAW"]}});
    let commands =
        IPTABLES.map(|program| [format!("{program} {RULE}"), format!("{program}-restore --version")]);
    let pod = complete(node, "iptables", commands.as_flattened(), security).await?;
    assert_eq!(pod["status"]["phase"], "Succeeded");
    Ok(())
}

async fn there_is_no_shell(node: &Node) -> Result<()> {
    let pod = complete(node, "shell", &["sh".to_owned()], json!({})).await?;
    let state = pod["status"]["containerStatuses"][0]["state"].to_string();
    assert!(state.contains("executable file not found"), "{state}");
    Ok(())
}

async fn the_operators_versions_differ(node: &Node) -> Result<()> {
    node.shell(
        "cd examples/operator
         kubectl apply -f deploy/crd.yaml -f deploy/rbac.yaml -f deploy/deployment.yaml
         kubectl scale -n widget-system deployment/widget-operator --replicas=1
         kubectl wait --for condition=Established crd/widgets.example.com
         kubectl apply -f widget.yaml",
    )
    .await?;
    let status = |list: &Value| list["items"][0]["status"].clone();
    let widgets = "/apis/example.com/v1/widgets";
    let v1 =
        node.until("v1 has reconciled", widgets, |list| status(list)["reconciledBy"].is_string()).await?;
    assert_eq!(status(&v1)["echo"], Value::Null);
    node.shell("kubectl set image -n widget-system deployment/widget-operator '*=widget-operator:v2'")
        .await?;
    node.until("v2 has reconciled", widgets, |list| status(list)["echo"].is_string()).await.map(drop)
}

/// Runs a pod of the ctrlmesh image with a container for each command, named for its program, until it has ended.
async fn complete(node: &Node, name: &str, commands: &[String], mut security: Value) -> Result<Value> {
    security["readOnlyRootFilesystem"] = true.into();
    let container = |command: &String| {
        let words: Vec<_> = command.split(' ').collect();
        json!({
            "name": words[0], "image": "ctrlmesh:dev", "command": words, "securityContext": security,
            "env": [{"name": "XTABLES_LOCKFILE", "value": format!("/dev/shm/{}.lock", words[0])}],
        })
    };
    let spec =
        json!({"restartPolicy": "Never", "containers": commands.iter().map(container).collect::<Vec<_>>()});
    let metadata = json!({"namespace": "default", "name": name});
    node.admin()
        .create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
        .await?;
    let has_ended = |pod: &Value| matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    node.until(
        &format!("pod {name} has ended"),
        &format!("/api/v1/namespaces/default/pods/{name}"),
        has_ended,
    )
    .await
}
