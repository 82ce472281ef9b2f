//! CircuitBreakers, against the real apiserver.

mod collections;
mod leadership;
mod limits;
mod restarts;
mod reviews;
mod writes;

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
struct Scene {
    pod: Pod,
    client: Client,
    admin: Client,
    /// The path of the ConfigMaps.
    maps: String,
}

impl Scene {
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
