//! The harness does what the other tests take for granted. These pods are outside the mesh.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::Context;
use ctrlmesh_tests::{Backend, Cluster, MockServer, OPERATOR_UID, Protocol, Result, RunCommand, json};
use http_body_util::Full;
use tokio::net::TcpStream;
use tokio::time::timeout;

#[tokio::test]
async fn a_pod_reaches_the_apiserver_as_its_own_account() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let rules = json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list"]}]);
    let pod = cluster.pod(Backend::Auto).rbac(rules).create().await?;

    assert!(pod.kubectl(&["get", "namespaces"]).await?.contains(pod.namespace()));
    assert_eq!(pod.command("id").arg("-u").run().await?.trim(), OPERATOR_UID.to_string());
    assert_eq!(pod.client()?.get("/api/v1/secrets").send().await?.status, 403);
    for (protocol, address, source) in [
        (Protocol::Http1, cluster.address(), pod.addresses().v4.to_string()),
        (Protocol::Http2, cluster.address_v6(), pod.addresses().v6.to_string()),
    ] {
        let reply = pod.client()?.protocol(protocol).at(address).get("/api/v1/namespaces").send().await?;
        let event = cluster.audit_event(&reply.success()?.headers).await?;
        assert_eq!(event["user"]["username"], pod.user());
        assert_eq!(event["sourceIPs"], json!([source]));
    }
    Ok(())
}

#[tokio::test]
async fn a_watch_on_a_custom_resource_streams() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (admin, pod) = (cluster.admin(), cluster.pod(Backend::Auto).create().await?);
    let probes = admin.define("harness.example.com", "Probe", "Cluster").await?;

    let mut watch = pod.client()?.get(format!("{probes}?watch=true")).stream().await?;
    let probe = json!({"apiVersion": "harness.example.com/v1", "kind": "Probe", "metadata": {"name": "one"}});
    admin.remove(&admin.create(probe).await?).await?;

    for expected in ["ADDED", "DELETED"] {
        assert_eq!(watch.event().await?.context("the watch ended")?["type"], expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_has_a_network_and_a_cgroup_that_go_with_it() -> Result<()> {
    let pod = Cluster::shared().await?.pod(Backend::Auto).create().await?;
    let address = (pod.addresses().v4, 8080).into();

    assert_eq!(pod.connect(address).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    let _listener = pod.listen(address).await?;
    TcpStream::connect(address).await?;

    let cgroup = pod.cgroup().to_owned();
    pod.command("sh").args(["-c", "sleep 600 >/dev/null 2>&1 &"]).run().await?;
    drop(pod);
    assert!(!cgroup.exists());
    Ok(())
}

#[tokio::test]
async fn a_mock_passes_for_the_apiserver() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let mock = MockServer::start(cluster.server_tls()?, |request| async move {
        Ok(http::Response::new(Full::<bytes::Bytes>::from(format!("{:?}", request.version()))))
    });
    let mock = mock.await?;
    let pod = cluster.pod(Backend::Auto).apiserver(mock.address()).create().await?;

    for (protocol, version) in [(Protocol::Http1, "HTTP/1.1"), (Protocol::Http2, "HTTP/2.0")] {
        assert_eq!(pod.client()?.protocol(protocol).get("/").send().await?.text(), version);
    }
    Ok(())
}

#[tokio::test]
async fn a_private_cluster_can_be_cut_off_and_change_its_ca() -> Result<()> {
    let cluster = Cluster::start().await?;
    let pod = cluster.pod(Backend::Auto).create().await?;
    let client = pod.client()?;

    cluster.black_hole().await?;
    for address in [cluster.address(), cluster.address_v6()] {
        let attempt = timeout(Duration::from_millis(500), pod.connect(address)).await;
        assert!(attempt.is_err(), "a black hole answered: {attempt:?}");
    }
    cluster.admin().read("/version").await?;
    cluster.heal().await?;
    client.read("/version").await?;

    cluster.rotate_ca().await?;
    let error = client.read("/version").await.unwrap_err();
    assert!(format!("{error:#}").contains("UnknownIssuer"), "{error:#}");
    pod.rotate_token().await?;
    pod.client()?.read("/version").await?;
    Ok(())
}
