//! `ctrlmesh plan` and `adopt` on a real node, and a rollout that rehearses.
//!
//! Needs: node, ctrlmesh:dev, widget-operator:v1, widget-operator:v2, widget-operator:v3

mod example;
mod manifests;
mod sharding;

use anyhow::{Context, ensure};
use ctrlmesh_api::resource::keys;
use ctrlmesh_tests::{Node, Result, Value, json, until};

const HOME: &str = "widget-system";
/// They fall into more than one of three shards.
const TENANTS: [&str; 6] = ["team-1", "team-2", "team-3", "team-4", "team-5", "team-6"];

/// What a command has printed.
#[derive(Debug)]
struct Printed {
    code: i32,
    stdout: String,
    stderr: String,
}

/// Runs `script`, which ends in a `ctrlmesh plan` or `adopt`. Shadows settle sooner than by default.
async fn run(node: &Node, script: &str) -> Result<Printed> {
    let output =
        node.command("bash").args(["-c", &format!("{script} -n {HOME} --settle 4s")]).output().await?;
    let code = output.status.code().context("it was killed")?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    println!("$ {script}\n{stderr}{stdout}exit {code}\n");
    Ok(Printed { code, stdout, stderr })
}

/// The plan that `script` prints as JSON, if it exits with `code`.
async fn plan(node: &Node, script: &str, code: i32) -> Result<Value> {
    let printed = run(node, &format!("{script} -o json")).await?;
    ensure!(printed.code == code, "{script} should exit with {code}: {printed:?}");
    serde_json::from_str(&printed.stdout).with_context(|| format!("{printed:?}"))
}

/// Installs ctrlmesh, and the example operator outside the mesh, and waits until that has reconciled a Widget in each tenant.
async fn install(node: &Node, mode: &str) -> Result<()> {
    node.cluster().ensure_namespace(HOME).await?;
    node.install_chart(&[
        "manager.replicas=1",
        &format!("mode={mode}"),
        &format!("rehearsal.namespaces={{{HOME}}}"),
    ])
    .await?;
    node.shell(
        "cd examples/operator/deploy; kubectl apply -f crd.yaml -f rbac.yaml
        kubectl wait --for condition=Established crd/widgets.example.com
        kubectl create clusterrole deleter --verb=delete --resource=widgets.example.com
        kubectl create clusterrolebinding deleter --clusterrole=deleter --serviceaccount=widget-system:widget-operator
        sed 's/replicas: 2/replicas: 1/' deployment.yaml | kubectl apply -f -",
    )
    .await?;
    for namespace in TENANTS {
        node.cluster().ensure_namespace(namespace).await?;
        let metadata = json!({"namespace": namespace, "name": "sample"});
        node.admin()
            .create(
                json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": {}}),
            )
            .await?;
    }
    let is_reconciled =
        |list: &Value| items(&list["items"]).all(|it| it["status"]["reconciledBy"].is_string());
    node.until("the operator has done its work", "/apis/example.com/v1/widgets", is_reconciled)
        .await
        .map(drop)
}

/// A Deployment with no pods, whose operator is a shell script with stock kubectl. It must be in a namespace that
/// [`Node::client_namespace`] has made.
fn script_operator(name: &str, script: &str) -> Value {
    let (mut spec, labels) = (Node::client_pod(HOME, name, script)["spec"].take(), json!({"app": name}));
    spec["containers"][0]["volumeMounts"][0]["readOnly"] = true.into();
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": HOME, "name": name},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    })
}

/// A command that prints `documents`.
fn echo(documents: &[Value]) -> String {
    let yaml: String = documents.iter().map(|it| format!("---\n{it}\n")).collect();
    format!("printf %s '{}'", yaml.replace('\'', r"'\''"))
}

/// Waits until nothing of any plan is left.
async fn until_all_is_removed(node: &Node) -> Result<()> {
    let left = ["get", "pods,jobs,configmaps,secrets", "-n", HOME, "-l", keys::PLAN, "-o", "name"];
    until("the plans' objects have gone", || async { Ok(node.kubectl(&left).await?.is_empty()) }).await
}

/// The audit log must show writes by shadows, and only dry runs.
fn assert_no_real_write(node: &Node) -> Result<()> {
    let is_shadows = |event: &&Value| {
        event["user"]["extra"]["authentication.kubernetes.io/pod-name"][0].to_string().contains("-plan-")
    };
    let events = node.cluster().audit("-plan-")?;
    let writes: Vec<_> = events
        .iter()
        .filter(is_shadows)
        .filter(|it| !matches!(text(&it["verb"]), "get" | "list" | "watch"))
        .collect();
    assert!(!writes.is_empty(), "the audit log shows no request of a shadow");
    for write in writes {
        assert!(text(&write["requestURI"]).contains("dryRun=All"), "{write}");
        assert_ne!(write["objectRef"]["resource"], "leases");
    }
    Ok(())
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
