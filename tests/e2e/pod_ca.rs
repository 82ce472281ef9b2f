//! An operator cannot store its pod's private CA, unless its `ca.crt` is fit to be published.

use std::convert::Infallible;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use ctrlmesh_api::resource::keys;
use ctrlmesh_tests::manifest::{PROTOBUF, protobuf_envelope, protobuf_field};
use ctrlmesh_tests::{AgentMode, Backend, Cluster, Pod, Protocol, Reply, Result, RunCommand, Value, json};
use http_body_util::StreamBody;
use hyper::body::Frame;

const JSON: &str = "application/json";

async fn ca_file(pod: &Pod) -> Result<String> {
    pod.command("cat").arg("/var/run/secrets/kubernetes.io/serviceaccount/ca.crt").run().await
}

fn secret(content: &str) -> Value {
    json!({"metadata": {"name": "copy"}, "data": {"a": STANDARD.encode(content)}})
}

fn assert_refused(reply: &Reply) {
    assert!(reply.status == 403 && reply.text().contains(keys::KEEP_CLUSTER_CA), "{reply:?}");
}

#[tokio::test]
async fn a_write_that_carries_it_is_refused_in_any_form() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let pod = cluster.pod(Backend::Auto).start().await?;
    let (client, ca) = (pod.client()?.connect().await?, ca_file(&pod).await?);
    let secrets = format!("/api/v1/namespaces/{}/secrets", pod.namespace());
    let kubeconfig = |ca: &str| format!("certificate-authority-data: {}\n", STANDARD.encode(ca));

    let entry = [protobuf_field(1, b"a"), protobuf_field(2, ca.as_bytes())].concat();
    let message = [protobuf_field(1, &protobuf_field(1, b"copy")), protobuf_field(2, &entry)].concat();
    let as_pem = json!({"metadata": {"name": "copy"}, "stringData": {"a": ca}}).to_string();
    let as_yaml =
        format!("metadata: {{name: copy}}\nstringData:\n  a: |\n    {}", ca.replace('\n', "\n    "));
    let mut bodies = vec![
        (PROTOBUF, [protobuf_envelope("v1", "Secret", message.len()), message].concat()),
        (JSON, as_pem.replace('/', r"\/").replace('+', r"\u002B").into()),
        (JSON, as_pem.into()),
        ("application/yaml", as_yaml.into()),
    ];
    for prefix in ["", "#", "##"] {
        let contents = [format!("{prefix}{ca}"), format!("{prefix}{}", kubeconfig(&ca))];
        bodies.extend(contents.map(|it| (JSON, secret(&it).to_string().into())));
    }
    for (content_type, body) in bodies {
        assert_refused(&client.post(&secrets).body(content_type, body).send().await?);
    }

    let long = Bytes::from(secret(&format!("{}{ca}", "x".repeat(500_000))).to_string());
    for protocol in Protocol::BOTH {
        let client = pod.client()?.protocol(protocol);
        assert_refused(&client.post(&secrets).body(JSON, long.clone()).send().await?);
        let short = secret(&ca).to_string();
        let chunks: Vec<_> = short
            .as_bytes()
            .chunks(7)
            .map(|it| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(it))))
            .collect();
        let streamed = StreamBody::new(futures_util::stream::iter(chunks));
        assert_refused(&client.post(&secrets).streamed_body(JSON, streamed).send().await?);
    }
    assert_eq!(cluster.admin().get(&secrets).send().await?.names()?, [""; 0]);

    let stored = client.post(&secrets).json(&secret(&kubeconfig(&cluster.ca()))).send().await?.success()?;
    let patch = client.request("PATCH", format!("{secrets}/copy"));
    assert_refused(&patch.body("application/merge-patch+json", secret(&ca).to_string()).send().await?);
    assert_eq!(cluster.admin().read(format!("{secrets}/copy")).await?, stored.json()?);
    Ok(())
}

#[tokio::test]
async fn with_the_setting_others_can_verify_the_apiserver_by_what_it_wrote() -> Result<()> {
    let cluster = Cluster::shared().await?;
    for mode in [AgentMode::Sidecar, AgentMode::Node] {
        let plain = cluster.pod(Backend::Auto).mode(mode);
        let keeping = cluster.pod(Backend::Auto).mode(mode).annotation(keys::KEEP_CLUSTER_CA, "true");
        // A stand-in pod's init does not take its flags from the injected spec.
        let (plain, keeping) =
            tokio::try_join!(plain.start(), keeping.init_flag("--keep-cluster-ca").start())?;
        let publish = async |pod: &Pod| {
            let map = json!({"metadata": {"name": "published"}, "data": {"ca": ca_file(pod).await?}});
            pod.client()?
                .post(format!("/api/v1/namespaces/{}/configmaps", pod.namespace()))
                .json(&map)
                .send()
                .await
        };
        assert_refused(&publish(&plain).await?);

        let stored = publish(&keeping).await?.success()?.json()?;
        let bundle = stored["data"]["ca"].as_str().unwrap_or_default();
        cluster.admin().trusting(bundle)?.read("/version").await?;
    }
    Ok(())
}
