//! With no policy, a client cannot tell that the agent is there.

use bytes::Bytes;
use ctrlmesh_tests::manifest::{PROTOBUF, config_map};
use ctrlmesh_tests::{Backend, Cluster, MockServer, Protocol, Reply, Result, json, on_each_backend};
use http_body_util::{BodyExt, Full};

on_each_backend!(replies_are_the_apiservers_own, large_and_repeated_headers_pass);

async fn replies_are_the_apiservers_own(backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let pod = cluster.pod(backend).start().await?;
    let mut large = config_map(pod.namespace(), "large");
    large["data"] = json!({"text": "0123456789".repeat(90_000)});
    cluster.admin().create(large).await?;

    let maps = format!("/api/v1/namespaces/{}/configmaps", pod.namespace());
    let requests = [
        ("GET", "/version".to_owned(), ("accept", "*/*")),
        ("GET", format!("{maps}/large"), ("accept", "application/json")),
        ("GET", format!("{maps}/large"), ("accept", PROTOBUF)),
        ("GET", format!("{maps}/large"), ("accept", "application/yaml")),
        ("GET", format!("{maps}/large"), ("accept", "text/html")),
        ("GET", format!("{maps}/large"), ("accept-encoding", "gzip")),
        ("GET", format!("{maps}/l%61rge/?a=%zz;b&&pretty=true"), ("x-bytes", "caf\u{e9}")),
        ("GET", format!("{maps}/../configmaps//missing"), ("user-agent", "test")),
        ("GET", format!("{maps}?labelSelector=%21%21"), ("accept", "application/json")),
        ("HEAD", format!("{maps}/large"), ("accept", "application/json")),
        ("OPTIONS", maps.clone(), ("origin", "https://example.com")),
        ("DELETE", format!("{maps}/missing"), ("accept", PROTOBUF)),
    ];
    for protocol in Protocol::BOTH {
        let meshed = pod.client()?.protocol(protocol).connect().await?;
        let direct = pod.direct_client()?.protocol(protocol).connect().await?;
        for (method, path, (name, value)) in &requests {
            let ours = meshed.request(method, path).header(name, value).send().await?;
            let theirs = direct.request(method, path).header(name, value).send().await?;
            assert_eq!(stable_head(&ours), stable_head(&theirs), "{protocol:?} {method} {path}");
            assert!(ours.body == theirs.body, "{protocol:?}: {ours:?} differs from {theirs:?}");
        }
    }
    Ok(())
}

/// Without what differs between any two replies, or only says how the body is framed.
fn stable_head(reply: &Reply) -> (u16, Vec<String>) {
    let varies = ["date", "audit-id", "content-length", "transfer-encoding"];
    let headers = reply.headers.iter().filter(|(name, _)| !varies.contains(&name.as_str()));
    let mut headers: Vec<_> = headers.map(|(name, value)| format!("{name}: {value:?}")).collect();
    headers.sort();
    (reply.status.as_u16(), headers)
}

async fn large_and_repeated_headers_pass(backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let pod = cluster.pod(backend).start().await?;
    let groups: Vec<_> =
        (0..300).map(|n| format!("group-{n}")).chain(["system:authenticated".into()]).collect();
    for protocol in Protocol::BOTH {
        let client = pod.client()?.protocol(protocol);
        let request = client
            .get("/version")
            .header("impersonate-user", "someone")
            .header("x-padding", "x".repeat(1_000_000));
        let request =
            groups.iter().fold(request, |request, group| request.header("impersonate-group", group));
        let seen = cluster.audit_event(&request.send().await?.success()?.headers).await?;
        assert_eq!(seen["impersonatedUser"]["groups"], json!(groups));

        let oversized = client.get("/version").header("x-padding", "x".repeat((1 << 20) + 5000));
        assert_eq!(oversized.send().await?.status, 431, "{protocol:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_apiserver_judges_the_size_of_a_body_that_is_only_passed_on() -> Result<()> {
    let pod = Cluster::shared().await?.pod(Backend::Auto).start().await?;
    let maps = format!("/api/v1/namespaces/{}/configmaps", pod.namespace());
    for (protocol, name) in Protocol::BOTH.into_iter().zip(["one", "two"]) {
        let client = pod.client()?.protocol(protocol);
        let mut map = config_map(pod.namespace(), name);
        map["data"] = json!({"text": "x".repeat(1_000_000)});
        let stored = client.post(&maps).header("expect", "100-continue").json(&map).send().await?;
        assert!(stored.success()?.json()?["data"] == map["data"]);

        map["data"] = json!({"text": "x".repeat(3 << 20)});
        let refused = client.post(&maps).json(&map).send().await?;
        assert_eq!(refused.status, 413);
        assert!(refused.header("audit-id").is_some(), "{refused:?}");
    }
    Ok(())
}

/// An apiserver cannot be made to drop HTTP/2, but a load balancer in front of one can lack it.
#[tokio::test]
async fn a_server_without_http2_is_spoken_to_in_http1() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let mut tls = cluster.server_tls()?;
    tls.alpn_protocols.clear();
    let mock = MockServer::start(tls, |request| async move {
        let line = format!("{:?} {:?} {}", request.version(), request.headers()["host"], request.uri());
        let length = request.into_body().collect().await?.to_bytes().len();
        Ok(http::Response::new(Full::<Bytes>::from(format!("{line} {length}"))))
    });
    let mock = mock.await?;
    let pod = cluster.pod(Backend::Auto).apiserver(mock.address()).start().await?;

    for (protocol, length) in [(Protocol::Http2, 10), (Protocol::Http2, 5 << 20), (Protocol::Http1, 5 << 20)]
    {
        let reply =
            pod.client()?.protocol(protocol).post("/a?b").body("text/plain", vec![0; length]).send().await?;
        assert_eq!(reply.text(), format!("HTTP/1.1 \"{}\" /a?b {length}", mock.address()));
    }
    Ok(())
}
