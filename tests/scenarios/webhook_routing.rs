//! `examples/webhook` on a real node: through the Service, each admission is answered by the owning shard.
//!
//! Needs: node, ctrlmesh:dev, widget-operator:v1, widget-operator:v2

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::ensure;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ctrlmesh_tests::{
    AgentMode, Backend, Node, Result, TestAuthority, Value, eventually, in_each_setup, json, progress,
};

in_each_setup!(admissions);

const HOME: &str = "widget-system";
const CONFIGURATION: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/widgets";
/// A namespace of each shard, the ordinals of that shard's pods, and the version that they run.
const OWNERS: [(&str, &[u32], &str); 3] =
    [("trial", &[0], "v2"), ("default", &[1, 2], "v1"), ("kube-system", &[3, 4], "v1")];
const ADMISSIONS: usize = 1000;

async fn admissions(mode: AgentMode, backend: Backend) -> Result<()> {
    Node::run(async |node| {
        node.install_chart_for(mode, backend).await?;
        let shown = node.shell("examples/webhook/run.sh").await?;
        assert!(shown.contains("trial: admitted by widget-operator-0\n"), "{shown}");
        let info = node.metrics(HOME, "widget-operator-0").await?;
        assert!(info.contains(&format!("backend=\"{}", backend.flag())), "{info}");

        node.kubectl(&[
            "set",
            "image",
            "-n",
            HOME,
            "statefulset/widget-operator",
            "operator=widget-operator:v2",
        ])
        .await?;
        restart(node, 0).await?;
        node.kubectl(&[
            "set",
            "image",
            "-n",
            HOME,
            "statefulset/widget-operator",
            "operator=widget-operator:v1",
        ])
        .await?;
        for (namespace, ..) in OWNERS {
            eventually("a Widget is admitted", || create(node, namespace, "")).await?;
        }

        let is_over = AtomicBool::new(false);
        let disturb = async {
            rotate_certificate(node).await?;
            restart(node, 1).await?;
            is_over.store(true, Relaxed);
            Ok(())
        };
        let (by_pod, ()) = tokio::try_join!(admit_until(node, &is_over), disturb)?;
        progress(format_args!(
            "{mode:?}, {}: {} admissions: {by_pod:?}",
            backend.flag(),
            by_pod.values().sum::<usize>()
        ));
        with_no_owner_the_failure_policy_decides(node).await
    })
    .await
}

async fn create(node: &Node, namespace: &str, query: &str) -> Result<Value> {
    let widget =
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"generateName": "widget-"}});
    let request = node.admin().post(format!("/apis/example.com/v1/namespaces/{namespace}/widgets{query}"));
    Ok(request.json(&widget).send().await?.success()?.json()?["metadata"]["annotations"].take())
}

/// Not one may fail, or be answered by another shard. Returns how many each pod answered.
async fn admit_until(node: &Node, is_over: &AtomicBool) -> Result<BTreeMap<u32, usize>> {
    let mut by_pod = BTreeMap::new();
    for (count, (namespace, pods, version)) in OWNERS.into_iter().cycle().enumerate() {
        if count >= ADMISSIONS && is_over.load(Relaxed) {
            break;
        }
        let notes = create(node, namespace, "?dryRun=All").await?;
        let pod = pods.iter().find(|it| notes["example.com/admitted-by"] == format!("widget-operator-{it}"));
        let is_right =
            notes["example.com/admitted-by-version"] == version && notes["example.com/neighbours"] == "1";
        let Some(pod) = pod.filter(|_| is_right) else {
            anyhow::bail!("admission {count}, in {namespace}: {notes}")
        };
        *by_pod.entry(*pod).or_default() += 1;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(by_pod)
}

async fn restart(node: &Node, ordinal: u32) -> Result<()> {
    node.kubectl(&["delete", "pod", "-n", HOME, &format!("widget-operator-{ordinal}")]).await?;
    node.ready_pods(HOME, "app=widget-operator", 5).await.map(drop)
}

/// Under a new CA, which in the end is the only one that the apiserver trusts.
async fn rotate_certificate(node: &Node) -> Result<()> {
    const NAME: &str = "widget-webhook.widget-system.svc";
    let (admin, authority) = (node.admin(), TestAuthority::new()?);
    let trust = async |bundle: String| {
        let patch = json!([{"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": BASE64_STANDARD.encode(bundle)}]);
        let request =
            admin.request("PATCH", CONFIGURATION).body("application/json-patch+json", patch.to_string());
        request.send().await?.success().map(drop)
    };
    let old = admin.read(CONFIGURATION).await?["webhooks"][0]["clientConfig"]["caBundle"].take();
    trust(String::from_utf8(BASE64_STANDARD.decode(old.as_str().unwrap_or_default())?)? + &authority.pem())
        .await?;

    let identity = authority.server([NAME])?;
    let files = BTreeMap::from(identity.files());
    admin
        .merge(format!("/api/v1/namespaces/{HOME}/secrets/widget-webhook"), json!({"stringData": files}))
        .await?;
    // A change to a pod has kubelet refresh its volumes at once.
    node.kubectl(&["annotate", "pods", "-n", HOME, "--all", "rotated=yes"]).await?;
    for pod in node.ready_pods(HOME, "app=widget-operator", 5).await? {
        let address = pod["status"]["podIP"].as_str().unwrap_or_default();
        let script = format!(
            "curl -sSf --cacert <(echo '{}') --resolve {NAME}:9443:{address} https://{NAME}:9443/healthz",
            authority.pem()
        );
        eventually("the pod serves the new certificate", || async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            node.shell(&script).await
        })
        .await?;
    }
    trust(authority.pem()).await
}

async fn with_no_owner_the_failure_policy_decides(node: &Node) -> Result<()> {
    node.kubectl(&["scale", "-n", HOME, "statefulset/widget-operator", "--replicas=3"]).await?;
    node.ready_pods(HOME, "app=widget-operator", 3).await?;
    let start = Instant::now();
    let refusal = create(node, "kube-system", "").await.err().map(|it| it.to_string()).unwrap_or_default();
    progress(format_args!(
        "with no owner, the call failed in {:.1?} of the apiserver's 10 s",
        start.elapsed()
    ));
    assert!(refusal.contains("no pod of its shard"), "{refusal}");

    let patch = r#"[{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}]"#;
    node.kubectl(&["patch", "mutatingwebhookconfiguration/widgets", "--type=json", "-p", patch]).await?;
    eventually("it is admitted unsigned", || async {
        ensure!(create(node, "kube-system", "").await?.is_null());
        Ok(())
    })
    .await
}
