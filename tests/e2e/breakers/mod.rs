//! CircuitBreakers, against the real apiserver.

mod accounting;
mod cascades;
mod collections;
mod effects;
mod leadership;
mod limits;
mod lookups;
mod restarts;
mod reviews;
mod runaways;
mod writes;

use anyhow::Context;
use ctrlmesh_tests::{Backend, Client, Cluster, Pod, Reply, Result, Value, json};
use futures_util::{StreamExt, TryStreamExt, stream};

/// The CircuitBreaker `careful`.
fn breaker(spec: Value) -> Value {
    json!({
        "apiVersion": "ctrlmesh.kusionstack.io/v1alpha1", "kind": "CircuitBreaker",
        "metadata": {"name": "careful"}, "spec": spec,
    })
}

/// The rule `budget`: so many of `verb` on ConfigMaps, with no refill to race against, and the fields of `more`.
fn budget(verb: &str, burst: u32, more: Value) -> Value {
    let mut rule = json!({
        "name": "budget",
        "bucket": {"burst": burst, "limit": 1, "interval": "24h"},
        "resourceRules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": [verb]}],
    });
    for (key, value) in more.as_object().into_iter().flatten() {
        rule[key] = value.clone();
    }
    rule
}

fn limiter(verb: &str, burst: u32) -> Value {
    budget(verb, burst, json!({"triggerPolicy": "LimiterOnly"}))
}

/// The rule `budget`, on deleting `resources`.
fn deletes(resources: &[&str], burst: u32) -> Value {
    budget("delete", burst, json!({"resourceRules": [{"resources": resources, "verbs": ["delete"]}]}))
}

fn policy(rules: &[Value]) -> String {
    breaker(json!({"rateLimitings": rules})).to_string()
}

/// `policy` after a ShardingConfig `east` with this spec, which selects every pod.
fn sharded(mut spec: Value, policy: &str) -> String {
    spec["selector"] = json!({});
    let shard = json!({
        "apiVersion": "ctrlmesh.kusionstack.io/v1alpha1", "kind": "ShardingConfig",
        "metadata": {"name": "east"}, "spec": spec,
    });
    format!("{shard}\n---\n{policy}")
}

fn config_map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}})
}

fn pod_object(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name},
        "spec": {"automountServiceAccountToken": false, "containers": [{"name": "main", "image": "none"}]},
    })
}

/// A pod with the label `app`. It is on a node, so with no kubelet it stays terminating once it is deleted.
fn scheduled_pod(namespace: &str, name: &str, app: &str) -> Value {
    let mut pod = pod_object(namespace, name);
    (pod["metadata"]["labels"], pod["spec"]["nodeName"]) = (json!({"app": app}), json!("node"));
    pod
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

/// A workload whose pods have its name as their label `app`.
fn workload(kind: &str, namespace: &str, name: &str, replicas: u32) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_object("", "")["spec"]});
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", kind, namespace, name, spec)
}

fn claim(namespace: &str, name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", namespace, name, spec)
}

/// `dependent` with one more owner. The first is its controller.
fn owned_by(mut dependent: Value, owner: &Value) -> Value {
    let mut references = dependent["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
    references.push(json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": references.is_empty(),
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    }));
    dependent["metadata"]["ownerReferences"] = references.into();
    dependent
}

/// A merge patch, whatever its answer.
async fn merge(client: &Client, path: &str, patch: &Value) -> Result<Reply> {
    client.request("PATCH", path).body("application/merge-patch+json", patch.to_string()).send().await
}

/// A server-side apply, whatever its answer.
fn apply(client: &Client, path: &str, object: &Value) -> impl Future<Output = Result<Reply>> + use<> {
    let request = client.request("PATCH", format!("{path}?fieldManager=test&force=true"));
    request.body("application/apply-patch+yaml", object.to_string()).send()
}

/// The message of a refusal by a CircuitBreaker.
fn refusal(reply: &Reply) -> Result<String> {
    assert_eq!(reply.status, 429, "{reply:?}");
    let status = reply.json()?;
    assert_eq!((&status["kind"], &status["reason"]), (&json!("Status"), &json!("TooManyRequests")));
    let message = status["message"].as_str().unwrap_or_default();
    assert!(message.contains("CircuitBreaker careful"), "{message}");
    Ok(message.to_owned())
}

/// A pod, and the ConfigMaps `c0`, `c1`… in its namespace.
struct PodWithConfigMaps {
    pod: Pod,
    client: Client,
    admin: Client,
    /// The path of the ConfigMaps.
    maps: String,
}

impl PodWithConfigMaps {
    async fn start(policy: String, objects: usize) -> Result<Self> {
        let pod = Cluster::shared().await?.pod(Backend::Auto).policy(policy).start().await?;
        Self::around(pod, objects).await
    }

    async fn around(pod: Pod, objects: usize) -> Result<Self> {
        let admin = Cluster::shared().await?.admin().connect().await?;
        let creates = (0..objects).map(|n| admin.create(config_map(pod.namespace(), &format!("c{n}"))));
        stream::iter(creates).buffer_unordered(16).try_collect::<Vec<_>>().await?;
        let maps = format!("/api/v1/namespaces/{}/configmaps", pod.namespace());
        Ok(Self { client: pod.client()?, admin, maps, pod })
    }

    /// The path of a core resource in its namespace.
    fn path(&self, resource: &str) -> String {
        format!("/api/v1/namespaces/{}/{resource}", self.pod.namespace())
    }

    /// The same in the group `apps`.
    fn apps(&self, rest: &str) -> String {
        format!("/apis/apps/v1/namespaces/{}/{rest}", self.pod.namespace())
    }

    /// What the bucket of its only rule holds.
    async fn tokens(&self) -> Result<u32> {
        let metrics = self.pod.admin("/metrics").await?.success()?.text();
        let line = metrics.lines().find(|line| line.starts_with("ctrlmesh_rule_tokens{"));
        Ok(line.and_then(|line| line.rsplit(' ').next()).context("no rule has a bucket")?.parse()?)
    }

    async fn delete(&self, index: usize) -> Result<Reply> {
        self.client.delete(format!("{}/c{index}", self.maps)).send().await
    }

    /// Deletes what is left, one by one, and says how many went before the first refusal.
    async fn delete_until_refused(&self) -> Result<usize> {
        for (deleted, name) in self.left().await?.iter().enumerate() {
            let reply = self.client.delete(format!("{}/{name}", self.maps)).send().await?;
            if !reply.status.is_success() {
                return refusal(&reply).map(|_| deleted);
            }
        }
        anyhow::bail!("no delete was refused")
    }

    async fn left(&self) -> Result<Vec<String>> {
        self.admin.get(&self.maps).send().await?.names()
    }
}
