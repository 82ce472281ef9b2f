//! The cluster is reached through the proxy that kubectl would use.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use ctrlmesh_tests::{MockServer, NODE};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

use super::*;

/// A proxy that makes tunnels to `apiserver` alone, and counts them.
async fn proxy(apiserver: SocketAddr, tunnels: Arc<AtomicUsize>) -> Result<MockServer> {
    MockServer::on(TcpListener::bind((NODE.v4, 0)).await?, None, move |request| {
        let tunnels = tunnels.clone();
        async move {
            ensure!(request.method() == "CONNECT" && *request.uri() == *apiserver.to_string());
            let mut server = TcpStream::connect(apiserver).await?;
            tunnels.fetch_add(1, SeqCst);
            tokio::spawn(async move {
                let mut client = TokioIo::new(hyper::upgrade::on(request).await?);
                anyhow::Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await?)
            });
            Ok(http::Response::new(Empty::<Bytes>::new()))
        }
    })
}

#[tokio::test]
async fn the_command_uses_a_proxy_exactly_when_kubectl_does() -> Result<()> {
    let (site, tunnels) = (ManagedNamespace::new().await?, Arc::<AtomicUsize>::default());
    let (person, proxy) =
        (CliUser::admin(&site).await?, proxy(site.cluster.address(), tunnels.clone()).await?);
    let (address, apiserver) = (proxy.address().to_string(), site.cluster.address().ip().to_string());
    let url = format!("http://{address}");
    for (proxy_url, https_proxy, no_proxy, is_proxied) in [
        ("", address.as_str(), "", true),
        ("", &url, "10.0.0.0/99,,a:b,", true),
        ("", &url, &apiserver, false),
        (&url, "", &apiserver, true),
    ] {
        let mut config: Value = serde_json::from_slice(&fs::read(&person.kubeconfig)?)?;
        config["clusters"][0]["cluster"]["proxy-url"] = proxy_url.into();
        fs::write(&person.kubeconfig, config.to_string())?;
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["get", "--raw=/version"]).env("KUBECONFIG", &person.kubeconfig);
        for mut command in [kubectl, person.command("status")] {
            command.env("HTTPS_PROXY", https_proxy).env("NO_PROXY", no_proxy).run().await?;
            assert_eq!(tunnels.swap(0, SeqCst) > 0, is_proxied, "{command:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_credential_plugin_is_told_no_proxy() -> Result<()> {
    let person = CliUser::admin(&ManagedNamespace::new().await?).await?;
    let mut config: Value = serde_json::from_slice(&fs::read(&person.kubeconfig)?)?;
    let (user, version) = (&mut config["users"][0]["user"], "client.authentication.k8s.io/v1");
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": user["token"]}});
    let arguments = json!(["-c", r#"[ "$NO_PROXY" = a, ] && echo "$0""#, credential.to_string()]);
    *user = json!({"exec": {"apiVersion": version, "command": "sh", "args": arguments, "interactiveMode": "Never"}});
    fs::write(&person.kubeconfig, config.to_string())?;
    person.command("status").env("NO_PROXY", "a,").run().await.map(drop)
}
