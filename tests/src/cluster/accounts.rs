//! Service accounts, their rights and their tokens.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Cluster;
use crate::sandbox::unique;
use crate::wait::eventually;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

impl Cluster {
    /// Creates a service account, grants it `rules` (those of a ClusterRole) and waits until they are in force.
    pub async fn service_account(&self, namespace: &str, name: &str, rules: &Value) -> Result<()> {
        // A connection for each request: a lasting one would fail under `--goaway-chance`.
        let admin = self.admin();
        let role = unique("account");
        // The authorizer hears of roles a little late. One more rule shows when it has, whatever the others say.
        let marker = format!("/{role}");
        let mut rules = rules.as_array().context("RBAC rules are a list")?.clone();
        rules.push(json!({"nonResourceURLs": [marker], "verbs": ["get"]}));

        let metadata = json!({"namespace": namespace, "name": name});
        admin.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
        let metadata = json!({"name": role});
        admin
            .create(json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": metadata, "rules": rules}))
            .await?;
        let binding = json!({
            "apiVersion": RBAC, "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
        });
        admin.create(binding).await?;

        let review = json!({
            "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
            "spec": {
                "user": format!("system:serviceaccount:{namespace}:{name}"),
                "nonResourceAttributes": {"path": marker, "verb": "get"},
            },
        });
        eventually("the new role is in force", || async {
            let status = admin.create(review.clone()).await?["status"].take();
            ensure!(status["allowed"] == true, "{status}");
            Ok(())
        })
        .await
    }

    /// A new token for a service account, as kubelet would request it.
    pub async fn token(&self, namespace: &str, account: &str) -> Result<String> {
        self.bound_token(namespace, account, Value::Null).await
    }

    /// A token that is valid only while `object`, a reference or null, exists.
    pub(crate) async fn bound_token(&self, namespace: &str, account: &str, object: Value) -> Result<String> {
        let request =
            self.admin().post(format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"));
        let spec = json!({"expirationSeconds": 7 * 24 * 3600, "boundObjectRef": object});
        let reply = request.json(&json!({"spec": spec})).send().await?;
        Ok(reply.success()?.json()?["status"]["token"].as_str().context("no token in the reply")?.to_owned())
    }
}
