//! A revision is given by the injector, tried in the canary, failed by a query, and paused.

use std::fs;
use std::net::Ipv4Addr;
use std::sync::Arc;

use ctrlmesh_tests::{Protocol, sandbox};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::*;

const WEBHOOK_PORT: u16 = 29444;

#[tokio::test]
async fn a_revision_that_fails_in_the_canary_is_paused_and_reaches_no_other_pod() -> Result<()> {
    let cluster = Cluster::start().await?;
    let prometheus = Prometheus::start().await?;
    let (_manager, injector) = injecting_manager(&cluster, &prometheus.url).await?;
    let (site, trial) = (ManagedNamespace::on(&cluster).await?, cluster.namespace("trial").await?);
    site.release("v1").await?;
    let metrics = json!([{"name": "lag", "max": 1, "query": "lag{pod=~\"$pods\"}"}]);
    let analysis = json!({"checkIntervalSeconds": 1, "checkFailedTimes": 1, "metrics": metrics});
    let root = json!({
        "prefix": "db", "targetStatefulSet": "db", "auto": {"shardingSize": 1, "everyShardReplicas": 1},
        "resourceSelector": every_resource(),
        "canary": {"replicas": 1, "inNamespaces": [trial]}, "rollout": {"analysis": analysis, "dryRunShared": true},
    });
    site.apply("ShardingConfig", "root", json!({"root": root})).await?;
    site.rollout("Stable").await?;

    site.release("v2").await?;
    let revision = site.rollout("Updating").await?["newRevision"].as_str().context("no revision")?.to_owned();
    assert_eq!([site.admitted(&injector, 0).await?, site.admitted(&injector, 1).await?], ["v2", "v1"]);

    let (canary, stable) = tokio::try_join!(
        site.replica(0).label(keys::REVISION, &revision).start(),
        site.replica(1).label(keys::CONTROLLER_REVISION, "db-v1").start()
    )?;
    assert!(!site.stores(&canary, &site.namespace).await?, "every shard sees its own namespace's ConfigMaps");
    assert!(site.stores(&canary, &trial).await? && site.stores(&stable, &site.namespace).await?);
    site.rollout("Analyzing").await?;
    prometheus.value.send_replace("7");
    site.rollout("RollingBack").await?;

    // With no kubelet the object goes at once, as by force, and its agent runs on.
    site.until_gone(&site.pod_path(&canary)).await?;
    let events = format!("/api/v1/namespaces/{}/events?fieldSelector=reason=RolloutFailed", site.namespace);
    let blame = "lag is 7 in shard db-0-canary, over its max of 1";
    site.until(&events, |it| it["items"][0]["message"].as_str().is_some_and(|it| it.ends_with(blame)))
        .await?;
    assert!(
        prometheus.asked.borrow().starts_with("/prefix/api/v1/query?query=lag%7Bpod"),
        "{:?}",
        prometheus.asked
    );
    until_write_gets(&canary, 429).await?;
    let refusal =
        canary.client()?.delete(format!("/api/v1/namespaces/{trial}/configmaps/any")).send().await?.text();
    assert!(
        refusal.contains(&format!("CircuitBreaker rollout-root-{revision} has writes: Paused")),
        "{refusal}"
    );
    assert_eq!((write(&stable).await?, site.admitted(&injector, 0).await?.as_str()), (201, "v1"));

    // It is not over while a pod of the revision may run.
    site.rollout("RollingBack").await?;
    canary.agent().stop().await?;
    site.rollout("RolledBack").await?;
    site.until_gone(&site.path("CircuitBreaker", &format!("rollout-root-{revision}"))).await
}

fn template(version: &str) -> Value {
    let labels = json!({"app": "db", keys::ENABLE_PROXY: "true"});
    json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "operator", "image": version}]}})
}

impl ManagedNamespace {
    /// Gives the StatefulSet a template, and makes the ControllerRevision that its controller would.
    async fn release(&self, version: &str) -> Result<()> {
        let object = |kind: &str, name: &str| json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"namespace": self.namespace, "name": name}});
        let (mut set, mut revision) =
            (object("StatefulSet", "db"), object("ControllerRevision", &format!("db-{version}")));
        let selector = json!({"matchLabels": {"app": "db"}});
        set["spec"] = json!({"replicas": 2, "selector": selector, "updateStrategy": {"type": "OnDelete"}, "template": template(version)});
        revision["data"] = json!({"spec": {"template": self.admin.apply(set).await?["spec"]["template"]}});
        self.admin.create(revision).await.map(drop)
    }

    async fn rollout(&self, phase: &str) -> Result<Value> {
        let root = self
            .until(&self.path("ShardingConfig", "root"), |it| it["status"]["rollout"]["phase"] == phase)
            .await?;
        Ok(root["status"]["rollout"].clone())
    }

    /// The image that the injector leaves in a pod which the StatefulSet's controller has made from `v2`.
    async fn admitted(&self, injector: &Client, ordinal: u32) -> Result<String> {
        let mut pod = template("v2");
        pod["metadata"]["labels"][keys::POD_NAME] = json!(format!("db-{ordinal}"));
        pod["metadata"]["labels"][keys::CONTROLLER_REVISION] = json!("db-v2");
        pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": true}]);
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "1", "operation": "CREATE", "userInfo": {}, "namespace": self.namespace, "object": pod,
            "kind": {"group": "", "version": "v1", "kind": "Pod"}, "resource": {"group": "", "version": "v1", "resource": "pods"},
        }});
        let review = injector.post("/inject").json(&review).send().await?.success()?.json()?;
        let patch: Vec<u8> = serde_json::from_value(review["response"]["patch"].clone())
            .with_context(|| review.to_string())?;
        let patch: json_patch::Patch = serde_json::from_slice(&patch)?;
        json_patch::patch(&mut pod, &patch)?;
        let mut containers = pod["spec"]["containers"].as_array().into_iter().flatten();
        containers.next_back().and_then(|it| it["image"].as_str()).map(str::to_owned).context("no image")
    }

    /// Whether a ConfigMap that `pod` is told it has created exists.
    async fn stores(&self, pod: &Pod, namespace: &str) -> Result<bool> {
        let path = format!("/api/v1/namespaces/{namespace}/configmaps");
        pod.client()?.post(&path).json(&json!({"metadata": {"name": pod.name()}})).send().await?.success()?;
        Ok(self.admin.get(format!("{path}/{}", pod.name())).send().await?.status.is_success())
    }
}

/// With a client of its webhooks.
async fn injecting_manager(cluster: &Cluster, prometheus: &str) -> Result<(Manager, Client)> {
    let (dir, issued) = (
        sandbox::scratch("certificate")?,
        rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?,
    );
    fs::write(dir.join("tls.key"), issued.signing_key.serialize_pem())?;
    fs::write(dir.join("tls.crt"), issued.cert.pem())?;
    let flags = [
        format!("--certificate-dir={}", dir.display()),
        format!("--webhook-port={WEBHOOK_PORT}"),
        format!("--prometheus-url={prometheus}"),
    ];
    let webhooks = cluster.admin().at((Ipv4Addr::LOCALHOST, WEBHOOK_PORT).into()).protocol(Protocol::Http1);
    Ok((cluster.manager_with(&flags).await?, webhooks.trusting(&issued.cert.pem())?))
}

/// Answers every query with one value.
struct Prometheus {
    url: String,
    value: watch::Sender<&'static str>,
    /// The last path.
    asked: watch::Sender<String>,
}

impl Prometheus {
    /// It has no data at first.
    async fn start() -> Result<Arc<Self>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}/prefix", listener.local_addr()?);
        let this = Arc::new(Self { url, value: watch::Sender::new("NaN"), asked: watch::Sender::default() });
        let server = this.clone();
        let answer = service_fn(move |request: http::Request<_>| {
            server.asked.send_replace(request.uri().to_string());
            let data = json!({"resultType": "vector", "result": [{"metric": {}, "value": [1, *server.value.borrow()]}]});
            async move { http::Response::builder().body(json!({"status": "success", "data": data}).to_string()) }
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), answer.clone()));
            }
        });
        Ok(this)
    }
}
