//! The classifier against the apiserver's own verdicts, which its audit log gives.

use ctrlmesh_tests::{Cluster, Result, Value, json};
use ctrlmesh_wire::request::{QueryString, RequestInfo, Verb};

const PATHS: &[&str] = &[
    "/",
    "/api",
    "/api/v1/",
    "/apis/apps",
    "/apis/apps/v1",
    "/openapi/v3/api/v1",
    "/API/v1/pods",
    "/api/v1/pods",
    "//api/v1/pods//",
    "/api//v1/pods",
    "/api/v1//pods",
    "/api/v1/./pods",
    "/%61pi/v1/p%6Fds",
    "/api%2Fv1%2Fpods",
    "/api/v1/pods%3Fwatch=1",
    "/api/v1/namespaces",
    "/api/v1/namespaces/none",
    "/api/v1/namespaces/none/status",
    "/api/v1/namespaces/none/finalize",
    "/api/v1/namespaces//pods",
    "/api/v1/namespaces/none/pods",
    "/api/v1/namespaces/none/pods/x",
    "/api/v1/namespaces/none/pods//status",
    "/api/v1/namespaces/none/pods/x/..",
    "/api/v1/namespaces/none/pods/x/log",
    "/api/v1/namespaces/none/pods/x/exec",
    "/api/v1/namespaces/none/pods/x/eviction",
    "/api/v1/namespaces/none/services/x/proxy/api/v1/pods",
    "/api/v1/namespaces/watch/pods",
    "/api/v1/nodes/x/status",
    "/api/v1/watch/pods",
    "/api/v1/watch/namespaces",
    "/api/v1/watch/namespaces/none",
    "/api/v1/watch/namespaces/none/pods/x",
    "/api/v1/proxy/namespaces/none/pods/x/y",
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/namespaces/none/deployments/x/scale",
    "/apis/example.com/v9/things",
];

const QUERIES: &[&str] = &[
    "watch",
    "watch=",
    "watch=1",
    "watch=0",
    "watch=no",
    "watch=False",
    "watch=fal%C5%BFe",
    "watch=+false",
    "Watch=true",
    "w%61tch=true",
    "watch=0&watch=1",
    "watch=1&watch=0",
    "watch=%zz",
    "watch=%zz&watch=1",
    "watch=1&limit=many",
    "fieldSelector=metadata.name=x",
    "fieldSelector=metadata.name==x&watch=1",
    "fieldSelector=metadata.name!=x",
    "fieldSelector=metadata.name=",
    "fieldSelector=metadata.name=y,metadata.name=x",
    "fieldSelector=metadata.name=a%5C,b",
    "fieldSelector=metadata.name=a/b",
    "fieldSelector=+metadata.name=x",
    "fieldSelector=metadata.namespace=x",
    "fieldSelector=spec.nodeName=a%5C,metadata.name%5C=x",
    "fieldSelector=&fieldSelector=metadata.name=x",
];

#[tokio::test]
async fn every_request_is_classified_as_the_apiserver_does() -> Result<()> {
    let cluster = Cluster::shared().await?;
    // An account that may do nothing: its requests are classified and audited, and change nothing.
    let namespace = cluster.namespace("classifier").await?;
    cluster.service_account(&namespace, "nobody", &json!([])).await?;
    let client = cluster.admin().token(Some(&cluster.token(&namespace, "nobody").await?)).connect().await?;

    let methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    let by_path = methods.iter().flat_map(|method| PATHS.iter().map(move |path| (*method, *path, "")));
    let targets = [
        ("GET", "/api/v1/pods"),
        ("GET", "/api/v1/nodes/x"),
        ("GET", "/api/v1/watch/pods"),
        ("DELETE", "/api/v1/nodes"),
    ];
    let by_query =
        targets.iter().flat_map(|(method, path)| QUERIES.iter().map(move |query| (*method, *path, *query)));

    let mut sent = Vec::new();
    for (method, path, query) in by_path.chain(by_query) {
        sent.push((
            (method, path, query),
            client.request(method, format!("{path}?{query}")).send().await?.headers,
        ));
    }
    // One read of the log serves for all but the last few, which may not be written yet.
    let events = cluster.audit(&format!("system:serviceaccount:{namespace}:nobody"))?;
    for ((method, path, query), headers) in sent {
        let event = match events
            .iter()
            .find(|event| event["auditID"].as_str().is_some_and(|id| headers["audit-id"] == id))
        {
            Some(event) => event.clone(),
            None => cluster.audit_event(&headers).await?,
        };
        let ours = RequestInfo::classify(method, path, &QueryString::new(query));
        assert_eq!(ours.map(parts), verdict(&event), "{method} {path}?{query}");
    }
    Ok(())
}

fn parts(request: RequestInfo) -> [String; 7] {
    let verb = if request.verb == Verb::Other { "" } else { request.verb.as_str() };
    let RequestInfo { group, version, resource, subresource, namespace, name, .. } = request;
    [verb.to_owned(), group, version, resource, subresource, namespace, name]
}

fn verdict(event: &Value) -> Option<[String; 7]> {
    let object = event.get("objectRef")?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    // The one difference that is meant: a session is a create, also as a GET.
    let is_session = event["verb"] == "get" && object["subresource"] == "exec";
    let verb = if is_session { "create".to_owned() } else { text(&event["verb"]) };
    let [group, version, resource, subresource, namespace, name] =
        ["apiGroup", "apiVersion", "resource", "subresource", "namespace", "name"]
            .map(|key| text(&object[key]));
    Some([verb, group, version, resource, subresource, namespace, name])
}
