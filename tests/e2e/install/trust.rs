//! The pod's CA, the agent's certificate, and who can read what.

use std::fs;
use std::os::unix::fs::MetadataExt;

use ctrlmesh_pod::installation::AGENT_UID;
use ctrlmesh_tests::{Backend, Pod, Result, RunCommand};

use super::init::Init;
use super::plain_pod;

/// Where the operator finds the trust directory.
const STOCK_VOLUME: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

async fn operator_reads(pod: &Pod, name: &str) -> Result<String> {
    pod.command("cat").arg(format!("{STOCK_VOLUME}/{name}")).run().await
}

#[tokio::test]
async fn a_strict_verifier_accepts_the_apiservers_names_and_no_others() -> Result<()> {
    let (cluster, pod) = plain_pod(Backend::Auto).await?;
    let (v4, v6) = (cluster.address(), cluster.address_v6());
    Init::install(&pod).set("--apiserver", v4).flag(format!("--apiserver={v6}")).succeeds().await?;

    // Past any pod, and past 32-bit time.
    let far_future = (i64::from(i32::MAX) + 50 * 365 * 86_400).to_string();
    for (option, value, accepted) in [
        ("-verify_ip", v4.ip().to_string(), true),
        ("-verify_ip", v6.ip().to_string(), true),
        ("-verify_hostname", "kubernetes.default.svc".into(), true),
        ("-verify_hostname", "kubernetes.default.svc.cluster.local".into(), true),
        ("-attime", far_future, true),
        ("-verify_ip", pod.addresses().v4.to_string(), false),
        ("-verify_hostname", "example.test".into(), false),
    ] {
        let mut openssl = pod.root_command("openssl");
        openssl.args([
            "verify",
            "-x509_strict",
            "-check_ss_sig",
            "-purpose",
            "sslserver",
            option,
            &value,
            "-CAfile",
        ]);
        let verdict =
            openssl.args([pod.trust_dir().join("ca.crt"), pod.state_dir().join("tls.crt")]).outcome().await?;
        assert_eq!(verdict.status.success(), accepted, "{option} {value}: {verdict:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_ca_is_constrained_and_its_key_is_gone() -> Result<()> {
    let (cluster, pod) = plain_pod(Backend::Auto).await?;
    Init::install(&pod).succeeds().await?;

    let mut openssl = pod.root_command("openssl");
    openssl.args(["x509", "-noout", "-ext", "nameConstraints,basicConstraints", "-in"]);
    let extensions = openssl.arg(pod.trust_dir().join("ca.crt")).run().await?;
    let expected = format!(
        "X509v3 Name Constraints: critical Permitted: DNS:kubernetes DNS:kubernetes.default \
         DNS:kubernetes.default.svc DNS:kubernetes.default.svc.cluster.local IP:{}/255.255.255.255 \
         X509v3 Basic Constraints: critical CA:TRUE, pathlen:0",
        cluster.address().ip()
    );
    assert_eq!(extensions.split_whitespace().collect::<Vec<_>>().join(" "), expected);

    let mut grep = pod.root_command("grep");
    let keys =
        grep.args(["-rc", "BEGIN.*PRIVATE KEY"]).args([pod.state_dir(), pod.trust_dir()]).run().await?;
    let holders: Vec<_> = keys.lines().filter(|line| !line.ends_with(":0")).collect();
    assert_eq!(holders, [format!("{}/tls.key:1", pod.state_dir().display())]);
    Ok(())
}

#[tokio::test]
async fn only_the_agent_can_read_the_state_directory() -> Result<()> {
    let (_, pod) = plain_pod(Backend::Auto).await?;
    let key = pod.state_dir().join("tls.key");
    // The second round is a rerun after something has opened the directory up.
    for _ in 0..2 {
        Init::install(&pod).succeeds().await?;
        for (path, mode) in [(pod.state_dir(), 0o700), (key.clone(), 0o600)] {
            let metadata = fs::metadata(path)?;
            assert_eq!((metadata.uid(), metadata.mode() & 0o7777), (AGENT_UID, mode));
        }
        assert!(pod.command("cat").arg(&key).outcome().await?.stderr.contains("Permission denied"));
        pod.command_as(AGENT_UID, "cp").arg(&key).arg(pod.state_dir().join("the-agents-own")).run().await?;
        pod.root_command("chmod").arg("770").arg(pod.state_dir()).run().await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_operator_sees_the_real_volume_as_it_rotates() -> Result<()> {
    let (_, pod) = plain_pod(Backend::Auto).await?;
    fs::write(pod.service_account_dir().join("service-ca.crt"), "a distribution's extra")?;
    Init::install(&pod).through(r#"umask 077; exec "$@""#).succeeds().await?;

    assert_eq!(
        pod.command("ls").args(["-A", STOCK_VOLUME]).run().await?,
        "ca.crt\nnamespace\nservice-ca.crt\ntoken\n"
    );
    assert_eq!(operator_reads(&pod, "namespace").await?, pod.namespace());
    assert!(operator_reads(&pod, "ca.crt").await?.contains("BEGIN CERTIFICATE"));
    let (old, new) = (operator_reads(&pod, "token").await?, pod.rotate_token().await?);
    assert_ne!(old, new);
    assert_eq!(operator_reads(&pod, "token").await?, new);
    Ok(())
}

#[tokio::test]
async fn a_connection_that_slips_past_fails_unless_the_cluster_ca_is_kept() -> Result<()> {
    let (cluster, pod) = plain_pod(Backend::Auto).await?;
    Init::install(&pod).succeeds().await?;
    let own = operator_reads(&pod, "ca.crt").await?;
    let error = pod.client()?.at(cluster.address_v6()).read("/version").await.unwrap_err();
    assert!(format!("{error:#}").contains("UnknownIssuer"), "{error:#}");

    Init::install(&pod).flag("--keep-cluster-ca").succeeds().await?;
    assert_eq!(operator_reads(&pod, "ca.crt").await?, own + &cluster.ca());
    pod.client()?.at(cluster.address_v6()).read("/version").await.map(drop)
}

#[tokio::test]
async fn one_pods_ca_does_not_vouch_for_anothers_agent() -> Result<()> {
    let (cluster, other) = plain_pod(Backend::Auto).await?;
    Init::install(&other).succeeds().await?;
    let pod = cluster.pod(Backend::Auto).start().await?;

    pod.client()?.tls().await?;
    let error = pod.client()?.trusting(&operator_reads(&other, "ca.crt").await?)?.tls().await.unwrap_err();
    assert!(format!("{error:#}").contains("invalid peer certificate"), "{error:#}");
    Ok(())
}
