//! Pods of many shapes, under a real kubelet. Run it on a Kubernetes before 1.29 too: there the layout differs.
//!
//! Needs: node, ctrlmesh:dev

use anyhow::{Context, ensure};
use ctrlmesh_tests::manifest::{limit, resource};
use ctrlmesh_tests::{Node, Result, Value, eventually, json, until};

const APPS: &str = "apps";
const ENABLE: &str = "ctrlmesh.kusionstack.io/enable-proxy";
const USUAL_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Prints `namespace/apps` alone if the pod is in its shard.
const LIST: &str = "kubectl get namespaces -o name";
const SHARDED: &str = "namespace/apps\n";

fn policy() -> Value {
    let mut policy = resource(
        "ShardingConfig",
        "own",
        json!({"selector": {}, "limits": [limit(&["namespaces"], &[APPS])]}),
    );
    policy["metadata"]["namespace"] = APPS.into();
    policy
}

fn lister(name: &str) -> Value {
    Node::client_pod(APPS, name, &format!("{LIST}; stay"))
}

fn has_native_sidecars(node: &Node) -> bool {
    node.cluster().minor_version() >= 29
}

async fn log(node: &Node, pod: &str, container: &str) -> Result<String> {
    eventually(&format!("{pod} has logged"), || async {
        let log = node.kubectl(&["logs", "-n", APPS, pod, "-c", container]).await?;
        ensure!(log.ends_with('\n'), "it has not");
        Ok(log)
    })
    .await
}

/// Fails unless the pod's first attempt saw only its shard.
async fn runs_sharded(node: &Node, pod: Value) -> Result<Value> {
    let name = pod["metadata"]["name"].as_str().context("no name")?.to_owned();
    node.admin().create(pod).await?;
    let running = node.ready_pod(APPS, &name).await?;
    assert_eq!(log(node, &name, "main").await?, SHARDED, "{name}");
    let statuses = running["status"]["containerStatuses"].as_array().context("no statuses")?;
    assert!(statuses.iter().all(|it| it["restartCount"] == 0), "{statuses:?}");
    Ok(running)
}

/// The apiserver's answer to a dry run.
async fn admit(node: &Node, pod: &Value) -> Result<Value> {
    let namespace = pod["metadata"]["namespace"].as_str().context("no namespace")?;
    node.admin()
        .post(format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"))
        .json(pod)
        .send()
        .await?
        .json()
}

#[tokio::test]
async fn every_pod_works_or_is_refused_with_the_reason() -> Result<()> {
    Node::run(async |node| {
        node.install_chart(&[]).await?;
        node.client_namespace(APPS).await?;
        invalid_resources_are_denied(node).await?;
        node.admin().create(policy()).await?;
        impossible_pods_are_refused(node).await?;
        no_field_is_lost(node).await?;
        tokio::try_join!(
            the_first_act_can_be_a_request(node),
            a_pod_can_bring_its_own_token_and_uid(node),
            a_pod_can_ask_by_annotation(node),
            a_job_completes(node),
        )?;
        tokio::try_join!(
            a_last_request_gets_through(node),
            a_new_sandbox_keeps_the_ca(node),
            sessions_work(node)
        )?;
        while_the_injector_is_down(node).await
    })
    .await
}

async fn invalid_resources_are_denied(node: &Node) -> Result<()> {
    let mut invalid = policy();
    invalid["spec"]["limits"][0]["selector"]["matchExpressions"][0]["values"] = json!([]);
    let error = format!("{:#}", node.admin().create(invalid).await.err().context("it was admitted")?);
    assert!(error.contains("spec.limits[0].selector.matchExpressions[0].values"), "{error}");
    Ok(())
}

async fn impossible_pods_are_refused(node: &Node) -> Result<()> {
    let (mut on_the_host, mut as_the_agent) = (lister("host"), lister("uid"));
    on_the_host["spec"]["hostNetwork"] = true.into();
    as_the_agent["spec"]["containers"][0]["securityContext"]["runAsUser"] = 1359.into();
    for (pod, reason) in [(on_the_host, "hostNetwork"), (as_the_agent, "uid 1359")] {
        let status = admit(node, &pod).await?;
        assert!(status["message"].as_str().is_some_and(|message| message.contains(reason)), "{status}");
    }
    Ok(())
}

/// And a pod that has been injected is left as it is.
async fn no_field_is_lost(node: &Node) -> Result<()> {
    let mut pod = lister("fields");
    pod["spec"]["containers"][0]["args"] = json!(["--flag"]);
    pod["spec"]["containers"][0]["livenessProbe"] = json!({"httpGet": {"port": 8080}});
    let injected = admit(node, &pod).await?;
    pod["metadata"]["labels"][ENABLE] = "false".into();
    let plain = admit(node, &pod).await?;

    let main = |pod: &Value| {
        pod["spec"]["containers"].as_array().and_then(|it| it.last()).cloned().unwrap_or_default()
    };
    let all_but = |value: Value, keys: &[&str]| {
        let fields = value.as_object().cloned().unwrap_or_default().into_iter();
        fields.filter(|(key, _)| !keys.contains(&key.as_str())).collect::<Vec<_>>()
    };
    assert_eq!(all_but(main(&injected), &["volumeMounts"]), all_but(main(&plain), &["volumeMounts"]));
    let added = ["containers", "initContainers", "volumes"];
    assert_eq!(all_but(injected["spec"].clone(), &added), all_but(plain["spec"].clone(), &added));

    let mut again = lister("again");
    again["spec"] = injected["spec"].clone();
    assert_eq!(admit(node, &again).await?["spec"], injected["spec"]);
    Ok(())
}

async fn the_first_act_can_be_a_request(node: &Node) -> Result<()> {
    let mut pod = lister("first");
    pod["spec"]["initContainers"] = json!([Node::client_container("migrate", LIST)]);
    runs_sharded(node, pod).await?;
    // With no native sidecar, an init container runs before the redirect, and reaches the apiserver itself.
    let seen = log(node, "first", "migrate").await?;
    assert!(seen.contains(SHARDED) && (seen == SHARDED) == has_native_sidecars(node), "{seen}");
    Ok(())
}

async fn a_pod_can_bring_its_own_token_and_uid(node: &Node) -> Result<()> {
    let mut pod = lister("own-token");
    pod["metadata"]["labels"]["ctrlmesh.kusionstack.io/enable-iptables"] = "true".into();
    let spec = &mut pod["spec"];
    spec["automountServiceAccountToken"] = false.into();
    spec["securityContext"] = json!({"runAsNonRoot": true, "runAsUser": 1000, "fsGroup": 2000});
    let sources =
        json!([{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]);
    spec["volumes"] = json!([spec["volumes"][0], {"name": "mine", "projected": {"sources": sources, "defaultMode": 0o440}}]);
    let mounts = &mut spec["containers"][0]["volumeMounts"];
    *mounts = json!([mounts[0], {"name": "mine", "mountPath": USUAL_DIR, "readOnly": true}]);
    runs_sharded(node, pod).await?;
    assert!(log(node, "own-token", "ctrlmesh-init").await?.contains("iptables"));
    Ok(())
}

fn annotated(name: &str) -> Value {
    let mut pod = lister(name);
    pod["metadata"]["annotations"] = pod["metadata"]["labels"].take();
    pod
}

async fn a_pod_can_ask_by_annotation(node: &Node) -> Result<()> {
    assert!(!admit(node, &annotated("early")).await?.to_string().contains("ctrlmesh-proxy"));
    node.kubectl(&["label", "namespace", APPS, &format!("{ENABLE}=true")]).await?;
    let is_injected =
        || async { Ok(admit(node, &annotated("probe")).await?.to_string().contains("ctrlmesh-proxy")) };
    until("the apiserver knows the namespace's label", is_injected).await?;
    runs_sharded(node, annotated("annotated")).await.map(drop)
}

async fn a_job_completes(node: &Node) -> Result<()> {
    let mut pod = Node::client_pod(APPS, "job", LIST);
    pod["spec"]["restartPolicy"] = "Never".into();
    if !has_native_sidecars(node) {
        let status = admit(node, &pod).await?;
        assert!(status["message"].as_str().is_some_and(|message| message.contains("Job")), "{status}");
        return Ok(());
    }
    let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": pod["metadata"], "spec": {"template": template}});
    node.admin().create(job).await?;
    node.until("the Job completes", "/apis/batch/v1/namespaces/apps/jobs/job", |job| {
        job["status"]["succeeded"] == 1
    })
    .await?;
    assert_eq!(log(node, "job/job", "main").await?, SHARDED);
    Ok(())
}

async fn a_last_request_gets_through(node: &Node) -> Result<()> {
    let script =
        format!("trap 'busybox sleep 2; kubectl create configmap released; exit' TERM; {LIST}; stay");
    let mut pod = Node::client_pod(APPS, "releasing", &script);
    // Longer than the test's patience, so the agent must end by itself.
    pod["spec"]["terminationGracePeriodSeconds"] = 600.into();
    runs_sharded(node, pod).await?;
    // On this node, the kubelet of 1.21 stops a deleted pod but leaves its object, meshed or not.
    node.kubectl(&["delete", "pod", "-n", APPS, "releasing", "--wait=false"]).await?;
    let pod = || node.admin().get("/api/v1/namespaces/apps/pods/releasing").send();
    until("its containers have ended", || async {
        Ok(!pod().await?.text().contains(r#""running":{"startedAt""#))
    })
    .await?;
    node.admin().read("/api/v1/namespaces/apps/configmaps/released").await.map(drop)
}

/// kubelet runs `ctrlmesh-init` again, in a pod that keeps its volumes and its cgroup.
async fn a_new_sandbox_keeps_the_ca(node: &Node) -> Result<()> {
    let script = format!(
        "kubectl exec -n apps annotated -c main -- busybox sh -c 'busybox cat {USUAL_DIR}/ca.crt; {LIST}'"
    );
    let before = node.shell(&script).await?;
    node.stop_sandbox(APPS, "annotated").await?;
    let has_restarted = |pod: &Value| {
        let mut statuses = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
        statuses.any(|it| it["name"] == "main" && it["restartCount"] == 1 && it["ready"] == true)
    };
    node.until("the pod runs again", "/api/v1/namespaces/apps/pods/annotated", has_restarted).await?;
    assert_eq!(node.shell(&script).await?, before);
    Ok(())
}

/// From a meshed pod to a real kubelet, over WebSocket and over SPDY.
async fn sessions_work(node: &Node) -> Result<()> {
    for websockets in [true, false] {
        let inner = format!(
            "KUBECTL_REMOTE_COMMAND_WEBSOCKETS={websockets} kubectl exec -i own-token -c main -- busybox cat"
        );
        let script = format!("kubectl exec -n apps first -c main -- busybox sh -c 'echo hello | {inner}'");
        assert_eq!(node.shell(&script).await?, "hello\n");
    }
    Ok(())
}

async fn while_the_injector_is_down(node: &Node) -> Result<()> {
    node.kubectl(&["scale", "-n", Node::SYSTEM, "deployment/ctrlmesh-manager", "--replicas=0"]).await?;
    node.kubectl(&["delete", "pods", "-n", Node::SYSTEM, "--all", "--force", "--grace-period=0"]).await?;
    for pod in [lister("labelled"), annotated("by-annotation")] {
        until("the pod is refused", || async { Ok(admit(node, &pod).await?["kind"] == "Status") }).await?;
    }

    let mut plain = lister("offline");
    plain["metadata"]["labels"] = json!({});
    // Before 1.28, a webhook cannot be limited to the pods that have an annotation.
    if node.cluster().minor_version() < 28 {
        node.kubectl(&["label", "namespace", APPS, &format!("{ENABLE}-")]).await?;
    }
    until("other pods are admitted", || async { Ok(admit(node, &plain).await?["kind"] == "Pod") }).await?;

    let layout = if has_native_sidecars(node) { "" } else { "--no-native-sidecar" };
    let script = format!(
        "kubectl create configmap rules -n apps --from-literal=policy.yaml='{}'
         ctrlmesh inject -f - --image ctrlmesh:dev --policy-config-map rules {layout} -o json <<'EOF'\n{plain}\nEOF",
        policy()
    );
    let output = node.shell(&script).await?;
    let list: Value = serde_json::from_str(output.split_once('\n').context("no output")?.1)?;
    runs_sharded(node, list["items"][0].clone()).await?;

    node.kubectl(&["label", "namespace", Node::SYSTEM, &format!("{ENABLE}=true")]).await?;
    node.kubectl(&["scale", "-n", Node::SYSTEM, "deployment/ctrlmesh-manager", "--replicas=2"]).await?;
    node.ready_pods(Node::SYSTEM, "app.kubernetes.io/name=ctrlmesh", 2).await.map(drop)
}
