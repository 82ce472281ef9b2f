//! Ways to reach a cluster from another's pods: kubeconfigs, and a gateway behind the other's apiserver.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::Cluster;
use crate::client::Client;
use crate::mock::MockServer;
use crate::network::NODE;
use crate::sandbox::unique;
use crate::wait::eventually;

/// The prefix below which [`Cluster::gateway_to`] serves each cluster's name and `/proxy`, as Karmada does.
pub const GATEWAY: &str = "/apis/cluster.karmada.io/v1alpha1/clusters";

impl Cluster {
    /// A kubeconfig with this cluster's CA, in which it is called `name` and found at the URL `server`.
    pub fn kubeconfig(&self, name: &str, server: &str, user: &Value) -> String {
        let cluster =
            json!({"server": server, "certificate-authority-data": BASE64_STANDARD.encode(self.ca())});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": "operator", "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": "operator"}}],
        });
        config.to_string()
    }

    /// A token for a new service account that may do anything, and the user that it stands for.
    pub async fn member_token(&self) -> Result<(String, String)> {
        let (account, rules) =
            (unique("member"), json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
        self.ensure_namespace("default").await?;
        self.service_account("default", &account, &rules).await?;
        Ok((self.token("default", &account).await?, format!("system:serviceaccount:default:{account}")))
    }

    /// Has this cluster's apiserver pass all below [`GATEWAY`] to an aggregated server, which sends it on to `member`
    /// with a token of its own.
    pub async fn gateway_to(&self, member: &Self) -> Result<MockServer> {
        let client = member.admin().token(Some(&member.member_token().await?.0));
        let server =
            MockServer::start(self.server_tls()?, move |request| pass_on(client.clone(), request)).await?;
        let (admin, name) = (self.admin(), json!({"namespace": "default", "name": "gateway"}));
        let spec = json!({"type": "ExternalName", "externalName": NODE.v4.to_string()});
        admin.create(json!({"apiVersion": "v1", "kind": "Service", "metadata": name, "spec": spec})).await?;
        let spec = json!({
            "group": "cluster.karmada.io", "version": "v1alpha1", "groupPriorityMinimum": 1, "versionPriority": 1,
            "insecureSkipTLSVerify": true,
            "service": {"namespace": "default", "name": "gateway", "port": server.address().port()},
        });
        let (version, metadata) =
            ("apiregistration.k8s.io/v1", json!({"name": "v1alpha1.cluster.karmada.io"}));
        admin
            .create(json!({"apiVersion": version, "kind": "APIService", "metadata": metadata, "spec": spec}))
            .await?;
        eventually("the gateway is served", || admin.read(format!("{GATEWAY}/any/proxy/version"))).await?;
        Ok(server)
    }
}

async fn pass_on(
    member: Client,
    request: Request<Incoming>,
) -> Result<Response<Either<Incoming, Full<Bytes>>>> {
    let (head, body) = request.into_parts();
    let target = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    let Some((_, inner)) = target.split_once("/proxy") else {
        let list = json!({"kind": "APIResourceList", "groupVersion": "cluster.karmada.io/v1alpha1", "resources": []});
        let reply = Response::builder().status(if target.contains("karmada") { 200 } else { 404 });
        return Ok(reply
            .header("content-type", "application/json")
            .body(Either::Right(list.to_string().into()))?);
    };
    let header = |name| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or("application/json");
    let request = member.request(head.method.as_str(), inner).header("accept", header("accept"));
    let request = request.body(header("content-type"), body.collect().await?.to_bytes());
    Ok(request.exchange().await?.1.map(Either::Left))
}
