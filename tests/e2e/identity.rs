//! The agent forwards the caller's credentials, adds none, and tells them to nobody else.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use ctrlmesh_tests::manifest::shard;
use ctrlmesh_tests::{Backend, Cluster, MockServer, Protocol, Result, json, on_each_backend};
use http_body_util::Empty;

on_each_backend!(each_request_is_its_callers, an_unverified_server_gets_nothing, no_secret_is_told);

async fn each_request_is_its_callers(backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let pod = cluster.pod(backend).policy(shard("a", &["default"]).to_string()).start().await?;
    cluster.service_account(pod.namespace(), "other", &json!([])).await?;
    let other = cluster.token(pod.namespace(), "other").await?;
    let other_user = format!("system:serviceaccount:{}:other", pod.namespace());
    let rotated = pod.rotate_token().await?;

    // One connection, so that an identity could leak from one request to the next.
    let client = pod.client()?.connect().await?;
    for (token, status, user) in [
        (Some(rotated.as_str()), 200, json!(pod.user())),
        (None, 403, json!("system:anonymous")),
        (Some(&other), 403, json!(other_user)),
        (Some("forged"), 401, json!(null)),
    ] {
        let reply = client.token(token).get("/api/v1/secrets").send().await?;
        assert_eq!(reply.status, status);
        assert_eq!(cluster.audit_event(&reply.headers).await?["user"]["username"], user);
    }
    Ok(())
}

async fn an_unverified_server_gets_nothing(backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    let mock = MockServer::start(cluster.server_tls()?, move |_| {
        counter.fetch_add(1, SeqCst);
        async { Ok(http::Response::new(Empty::<Bytes>::new())) }
    });
    let mock = mock.await?;
    let pod = cluster.pod(backend).apiserver(mock.address()).start().await?;

    let another_ca = rcgen::generate_simple_self_signed(["other".to_owned()])?.cert.pem();
    pod.set_credentials(&pod.token()?, &another_ca)?;
    let plain = pod.client()?.get("/version");
    let upgrade = pod.client()?.protocol(Protocol::Http1).get("/version").header("connection", "Upgrade");
    for request in [plain, upgrade.header("upgrade", "websocket")] {
        let reply = request.send().await?;
        assert!(reply.status == 503 && reply.text().contains("certificate"), "{reply:?}");
    }
    assert_eq!(requests.load(SeqCst), 0);

    pod.rotate_token().await?;
    pod.client()?.get("/version").send().await?.success()?;
    assert_eq!(requests.load(SeqCst), 1);
    Ok(())
}

async fn no_secret_is_told(backend: Backend) -> Result<()> {
    const SECRET: &str = "hunter2hunter2";
    let cluster = Cluster::shared().await?;
    let own = cluster.namespace("own").await?;
    let mut policy = shard("a", &[&own]);
    policy["spec"]["fenceWrites"] = true.into();
    policy["spec"]["controller"] = json!({"leaderElectionName": "lock"});
    let pod = cluster.pod(backend).policy(policy.to_string()).agent_flag("--log-level=debug").start().await?;
    let client = pod.client()?;

    let secret = json!({"metadata": {"name": "s"}, "stringData": {"password": SECRET}});
    client.post(format!("/api/v1/namespaces/{own}/secrets")).json(&secret).send().await?.success()?;
    client.read(format!("/api/v1/secrets?token={SECRET}")).await?;
    let fenced = client.post("/api/v1/namespaces/default/secrets").json(&secret).send().await?;
    let maps = format!("/api/v1/namespaces/{own}/configmaps");
    let malformed = client.post(maps).body("application/yaml", format!("{{[{SECRET}")).send().await?;
    assert_eq!((fenced.status.as_u16(), malformed.status.as_u16()), (403, 400));

    let told =
        [pod.agent().log(), pod.admin("/metrics").await?.text(), fenced.text(), malformed.text()].concat();
    assert!(told.contains("refused"), "the log is not at debug level");
    assert!(!told.contains(SECRET) && !told.contains(&pod.token()?), "{told}");
    Ok(())
}
