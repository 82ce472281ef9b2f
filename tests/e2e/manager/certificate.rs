//! The webhooks' certificate, as cert-manager provides it: files that change under the manager.

use std::fs;
use std::net::Ipv4Addr;

use ctrlmesh_tests::{Cluster, Node, Protocol, Result, eventually, json, sandbox};

const PORT: u16 = 29443;

#[tokio::test]
async fn mounted_files_are_served_and_followed() -> Result<()> {
    let (cluster, dir) = (Cluster::start().await?, sandbox::scratch("certificate")?);
    let issue = |last_year| {
        let key = rcgen::KeyPair::generate()?;
        let mut params = rcgen::CertificateParams::new([Ipv4Addr::LOCALHOST.to_string()])?;
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let certificate = params.self_signed(&key)?.pem();
        fs::write(dir.join("tls.key"), key.serialize_pem())?;
        fs::write(dir.join("tls.crt"), &certificate)?;
        anyhow::Ok(certificate)
    };
    // X.509 writes the years from 2050 on in another form.
    let first = issue(2049)?;
    let flags = [format!("--certificate-dir={}", dir.display()), format!("--webhook-port={PORT}")];
    let manager = cluster.manager_with(&flags).await?;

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

    let metrics = manager.metrics().await?;
    for line in [
        r#"certificate_expiry_timestamp_seconds{source="files"} 2493072000"#,
        r#"webhook_duration_seconds_count{webhook="inject",result="allowed"} 1"#,
    ] {
        assert!(metrics.contains(&format!("ctrlmesh_manager_{line}\n")), "{metrics}");
    }

    let second = issue(2050)?;
    eventually("the new certificate is served", || call(&second)).await?;
    assert!(call(&first).await.is_err());
    assert!(manager.metrics().await?.contains("{source=\"files\"} 2524608000\n"));
    Ok(())
}
