//! The webhooks' certificate, as cert-manager provides it: files that change under the manager.

use std::fs;
use std::net::Ipv4Addr;

use ctrlmesh_tests::{Cluster, Node, Protocol, Result, eventually, json, sandbox};

const PORT: u16 = 29443;

#[tokio::test]
async fn mounted_files_are_served_and_followed() -> Result<()> {
    let (cluster, dir) = (Cluster::start().await?, sandbox::scratch("certificate")?);
    let issue = || {
        let issued = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?;
        fs::write(dir.join("tls.key"), issued.signing_key.serialize_pem())?;
        fs::write(dir.join("tls.crt"), issued.cert.pem())?;
        anyhow::Ok(issued.cert.pem())
    };
    let first = issue()?;
    let flags = [format!("--certificate-dir={}", dir.display()), format!("--webhook-port={PORT}")];
    let _manager = cluster.manager_with(&flags).await?;

    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "operation": "CREATE", "userInfo": {}, "object": Node::client_pod("default", "p", ""),
        "kind": {"group": "", "version": "v1", "kind": "Pod"}, "resource": {"group": "", "version": "v1", "resource": "pods"},
    }});
    let call = async |trusted: &str| {
        let webhook = cluster
            .admin()
            .at((Ipv4Addr::LOCALHOST, PORT).into())
            .protocol(Protocol::Http1)
            .trusting(trusted)?;
        webhook.post("/inject").json(&review).send().await?.success()?.json()
    };
    assert_eq!(call(&first).await?["response"]["patchType"], "JSONPatch");

    let second = issue()?;
    eventually("the new certificate is served", || call(&second)).await?;
    assert!(call(&first).await.is_err());
    Ok(())
}
