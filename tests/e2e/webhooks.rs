//! Admission calls go to the owning shard. The test plays the apiserver, kubelet and each pod's webhook server;
//! `cargo xtask e2e webhook-routing` has the real ones.

use std::convert::Infallible;
use std::future::pending;
use std::net::Ipv6Addr;

use anyhow::ensure;
use bytes::Bytes;
use ctrlmesh_api::resource::WebhookSpec;
use ctrlmesh_tests::manifest::shard;
use ctrlmesh_tests::{
    AgentMode, Backend, CertificateAndKey, Client, MockServer, Pod, Protocol, Result, SECRETS, TestAuthority,
    Value, eventually, in_each_setup, json, until,
};
use futures_util::future::select_all;
use futures_util::{Stream, StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::net::TcpStream;

use crate::manager::ManagedNamespace;

in_each_setup!(a_review_is_answered_by_the_shard_that_owns_its_object);

const PORT: u16 = 9443;
const SERVICE: &str = "webhook.example.svc";

fn webhook() -> WebhookSpec {
    WebhookSpec { cert_dir: format!("{SECRETS}/serving"), port: PORT }
}

/// A pod of the hand-written shard `name`, which holds the namespace of that name.
async fn start(
    site: &ManagedNamespace,
    name: &str,
    identity: &CertificateAndKey,
    mode: AgentMode,
    backend: Backend,
) -> Result<Pod> {
    let mut spec = shard(name, &[name])["spec"].take();
    spec["selector"] = json!({"matchLabels": {"part": name}});
    spec["webhook"] = json!(webhook());
    site.apply("ShardingConfig", name, spec).await?;
    let pod = site.cluster.pod(backend).mode(mode).namespace(&site.namespace).name(name).label("part", name);
    let pod = pod
        .managed("ReplicaSet", name)
        .secret("serving", &identity.files())
        .webhook(webhook())
        .start()
        .await?;
    site.disown(&pod).await?;
    set_ready(site, &pod, "True").await.map(|()| pod)
}

async fn set_ready(site: &ManagedNamespace, pod: &Pod, ready: &str) -> Result<()> {
    let path = format!("/api/v1/namespaces/{}/pods/{}/status", pod.namespace(), pod.name());
    let status = json!({"podIP": pod.addresses().v4, "conditions": [{"type": "Ready", "status": ready}]});
    site.admin.merge(path, json!({"status": status})).await.map(drop)
}

/// The pod's own server, which answers with the pod's name.
async fn serve(pod: &Pod, identity: &CertificateAndKey) -> Result<MockServer> {
    let (listener, name) = (pod.listen((Ipv6Addr::UNSPECIFIED, PORT).into()).await?, pod.name().to_owned());
    MockServer::on(listener, Some(identity.server_tls()?), move |request: Request<Incoming>| {
        let body = Full::new(Bytes::from(name.clone()));
        async { Ok(request.into_body().collect().await.map(|_| Response::new(body))?) }
    })
}

fn review(resource: &str, namespace: &str) -> Value {
    let resource = json!({"group": "", "version": "v1", "resource": resource});
    json!({"kind": "AdmissionReview", "request": {"resource": resource, "namespace": namespace, "name": "x"}})
}

/// Waits until `body` is answered by the pod `expected`, or with that status.
async fn answered(client: &Client, body: &Value, expected: &str) -> Result<()> {
    eventually(&format!("{body} is answered by {expected}"), || async {
        let reply = client.post("/validate?timeout=3s").json(body).send().await?;
        ensure!(reply.text() == expected || reply.status.as_str() == expected, "{reply:?}");
        Ok(())
    })
    .await
}

async fn a_review_is_answered_by_the_shard_that_owns_its_object(
    mode: AgentMode,
    backend: Backend,
) -> Result<()> {
    let (site, authority) = (ManagedNamespace::new().await?, TestAuthority::new()?);
    let identity = authority.server([SERVICE])?;
    let (a, b) = tokio::try_join!(
        start(&site, "a", &identity, mode, backend),
        start(&site, "b", &identity, mode, backend)
    )?;
    let probe = async |pod: &Pod| TcpStream::connect((pod.addresses().v4, PORT)).await.is_ok();
    until("a TCP probe fails before the operator listens", || async { Ok(!probe(&a).await) }).await?;
    let (_of_a, of_b) = (serve(&a, &identity).await?, serve(&b, &identity).await?);
    let via = |pod: &Pod, ca: &TestAuthority| {
        site.admin.token(None).at((pod.addresses().v4, PORT).into()).named(SERVICE).trusting(&ca.pem())
    };
    let (via_a, via_b) = (via(&a, &authority)?, via(&b, &authority)?);

    for client in [&via_a, &via_b.protocol(Protocol::Http1), &via_b.at((b.addresses().v6, PORT).into())] {
        for owner in ["a", "b"] {
            answered(client, &review("configmaps", owner), owner).await?;
        }
    }
    assert!(a.metric("ctrlmesh_webhook_calls_total", &["passed_on"]).await? > 0);
    assert!(b.metric("ctrlmesh_webhook_calls_total", &["for_peer"]).await? > 0);
    let mut conversion = review("configmaps", "b");
    conversion["kind"] = json!("ConversionReview");
    let mut large = conversion.clone();
    large["objects"] = json!("x".repeat(9 << 20));
    for body in [conversion, large, review("nodes", "")] {
        assert_eq!(via_a.post("/").json(&body).send().await?.text(), "a");
    }
    assert_eq!(via_a.get("/healthz").send().await?.text(), "a");
    assert_eq!(via_a.post("/").json(&review("configmaps", "nobody")).send().await?.status, 503);

    // One pod hears of a rotation before the other.
    let next = TestAuthority::new()?;
    a.set_secret("serving", &next.server([SERVICE])?.files())?;
    let via_a = via(&a, &next)?;
    answered(&via_a, &review("configmaps", "b"), "b").await?;
    assert_eq!(via_b.post("/").json(&review("configmaps", "a")).send().await?.text(), "a");

    set_ready(&site, &b, "False").await?;
    answered(&via_a, &review("configmaps", "b"), "503").await?;
    set_ready(&site, &b, "True").await?;
    answered(&via_a, &review("configmaps", "b"), "b").await?;
    drop(of_b);
    until("a TCP probe fails once the operator has stopped", || async { Ok(!probe(&b).await) }).await?;
    assert_eq!(via_a.post("/").json(&review("configmaps", "b")).send().await?.status, 503);
    let _again = serve(&b, &identity).await?;
    answered(&via_a, &review("configmaps", "b"), "b").await
}

#[tokio::test]
async fn a_call_that_fails_in_the_middle_of_its_body_leaves_its_connection_usable() -> Result<()> {
    let (site, authority) = (ManagedNamespace::new().await?, TestAuthority::new()?);
    let identity = authority.server([SERVICE])?;
    let pod = start(&site, "a", &identity, AgentMode::Sidecar, Backend::Auto).await?;
    let listener = pod.listen((Ipv6Addr::UNSPECIFIED, PORT).into()).await?;
    let _server = MockServer::on(listener, Some(identity.server_tls()?), |_| async {
        Err::<Response<Full<Bytes>>, _>(anyhow::anyhow!("the operator fails before it has read the body"))
    })?;
    let client =
        site.admin.at((pod.addresses().v4, PORT).into()).named(SERVICE).trusting(&authority.pem())?;
    answered(&client, &json!({}), "502").await?;

    for protocol in Protocol::BOTH {
        let client = client.protocol(protocol).connect().await?;
        for _ in 0..3 {
            // A body that cannot be a review is passed on as it comes.
            let reply = client.post("/").body("application/yaml", vec![b' '; 3 << 20]).send().await?;
            assert_eq!((reply.status.as_u16(), &reply.json()?["kind"]), (502, &json!("Status")));
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_that_hangs_is_given_up_on_and_stalled_calls_hold_up_no_other() -> Result<()> {
    let (site, authority) = (ManagedNamespace::new().await?, TestAuthority::new()?);
    let identity = authority.server([SERVICE])?;
    let start = |name| start(&site, name, &identity, AgentMode::Sidecar, Backend::Auto);
    let (a, b) = tokio::try_join!(start("a"), start("b"))?;
    let (_of_a, listener) =
        (serve(&a, &identity).await?, b.listen((Ipv6Addr::UNSPECIFIED, PORT).into()).await?);
    let _hangs =
        MockServer::on(listener, Some(identity.server_tls()?), |request: Request<Incoming>| async move {
            if request.uri().path() == "/before-its-answer" {
                pending::<()>().await;
            }
            Ok(Response::new(StreamBody::new(stalled_after(1))))
        })?;
    let via_a = site.admin.at((a.addresses().v4, PORT).into()).named(SERVICE).trusting(&authority.pem())?;
    for path in ["/before-its-answer", "/in-its-answer"] {
        eventually("the call is given up on", || async {
            let reply =
                via_a.post(format!("{path}?timeout=1s")).json(&review("configmaps", "b")).send().await?;
            ensure!(reply.status == 503 && reply.text().contains("none has answered"), "{reply:?}");
            Ok(())
        })
        .await?;
    }

    // Two bodies of unknown length take all the memory, once enough of each has come. The third needs it.
    let stall =
        || via_a.post("/").streamed_body("application/json", StreamBody::new(stalled_after(300 << 10)));
    let (given_up, _, _others) = select_all((0..3).map(|_| Box::pin(stall().send()))).await;
    let given_up = given_up?;
    assert!(given_up.status == 400 && given_up.text().contains("need its memory"), "{given_up:?}");
    let mut large = review("configmaps", "a");
    large["request"]["object"] = json!({"data": "x".repeat(1 << 20)});
    assert_eq!(via_a.post("/").json(&large).send().await?.text(), "a");
    Ok(())
}

fn stalled_after(bytes: usize) -> impl Stream<Item = Result<Frame<Bytes>, Infallible>> {
    stream::iter([Ok(Frame::data(vec![b' '; bytes].into()))]).chain(stream::pending())
}

#[tokio::test]
async fn routing_follows_a_handover() -> Result<()> {
    let (site, authority) = (ManagedNamespace::new().await?, TestAuthority::new()?);
    let identity = authority.server([SERVICE])?;
    let start = |name| start(&site, name, &identity, AgentMode::Sidecar, Backend::Auto);
    let (a, b) = tokio::try_join!(start("a"), start("b"))?;
    let _servers = (serve(&a, &identity).await?, serve(&b, &identity).await?);
    let via_a = site.admin.at((a.addresses().v4, PORT).into()).named(SERVICE).trusting(&authority.pem())?;
    answered(&via_a, &review("configmaps", "b"), "b").await?;

    for (name, holds) in [("b", &["c"][..]), ("a", &["a", "b"])] {
        let spec = json!({"handover": "Live", "limits": shard(name, holds)["spec"]["limits"]});
        site.admin.merge(site.path("ShardingConfig", name), json!({"spec": spec})).await?;
    }
    answered(&via_a, &review("configmaps", "b"), "a").await?;
    answered(&via_a, &review("configmaps", "c"), "b").await
}
