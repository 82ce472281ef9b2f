//! What cannot work gets one clear line and a non-zero exit, and leaves no redirect.

use std::fs;
use std::net::Ipv4Addr;

use ctrlmesh_pod::installation::{PROXY_PORT, SERVICE_ACCOUNT_DIR};
use ctrlmesh_tests::{Backend, Result, RunCommand, on_each_backend};

use super::init::Init;
use super::{expect_no_redirect, plain_pod};

on_each_backend!(a_missing_capability_is_named, a_strangers_server_on_the_agents_port_is_refused);

async fn a_missing_capability_is_named(backend: Backend) -> Result<()> {
    let (_, pod) = plain_pod(backend).await?;
    let own = (backend == Backend::Ebpf).then_some("bpf");
    for capability in ["chown", "dac_override", "net_admin"].into_iter().chain(own) {
        let reason = format!("missing CAP_{}", capability.to_uppercase());
        Init::install(&pod).without_capability(capability).fails_with(&reason).await?;
    }
    expect_no_redirect(&pod).await
}

async fn a_strangers_server_on_the_agents_port_is_refused(backend: Backend) -> Result<()> {
    let (_, pod) = plain_pod(backend).await?;
    let _server = pod.listen((Ipv4Addr::UNSPECIFIED, PROXY_PORT).into()).await?;
    Init::install(&pod).fails_with("127.0.0.1:5443 is in use by uid 65532").await?;
    expect_no_redirect(&pod).await
}

#[tokio::test]
async fn a_bad_flag_is_named() -> Result<()> {
    let (_, pod) = plain_pod(Backend::Ebpf).await?;
    let path = |path: &std::path::Path| path.display().to_string();
    for (flag, value, reason) in [
        ("--backend", "bpf".to_owned(), "possible values: auto, ebpf, iptables"),
        ("--bakend", "ebpf".to_owned(), "a similar argument exists: '--backend'"),
        ("--apiserver", "10.96.0.1".to_owned(), "write HOST:PORT"),
        ("--apiserver", "127.0.0.1:5443".to_owned(), "the agent's own address"),
        ("--cgroup", path(&pod.cgroup().join("absent")), "cannot open the cgroup"),
        ("--cgroup", path(&pod.home()), "not a cgroup v2 directory"),
        ("--cgroup", path(&pod.cgroup().join("agent")), "this process is not in the cgroup"),
        ("--service-account-dir", path(&pod.home()), "is the service-account volume mounted"),
        ("--trust-dir", SERVICE_ACCOUNT_DIR.to_owned(), "give each a directory of its own"),
        ("--state-dir", path(&pod.trust_dir().join("state")), "give each a directory of its own"),
        ("--state-dir", path(&pod.policy_file()), "cannot hand the state directory"),
    ] {
        Init::install(&pod).set(flag, value).fails_with(reason).await?;
    }
    let outside_a_pod = Init::install(&pod).through(r#"unset KUBERNETES_SERVICE_HOST; exec "$@""#);
    outside_a_pod.fails_with("KUBERNETES_SERVICE_HOST is not set; pass --apiserver").await?;
    expect_no_redirect(&pod).await
}

#[tokio::test]
async fn a_directory_with_someone_elses_files_is_left_alone() -> Result<()> {
    let (_, pod) = plain_pod(Backend::Auto).await?;
    let file = pod.home().join("token");
    fs::write(&file, "precious")?;

    for flag in ["--state-dir", "--trust-dir"] {
        Init::install(&pod).set(flag, pod.home().display()).fails_with("an empty directory").await?;
        assert_eq!(pod.command("cat").arg(&file).run().await?, "precious");
    }
    expect_no_redirect(&pod).await
}

#[tokio::test]
async fn a_network_that_is_the_nodes_is_refused() -> Result<()> {
    let (_, pod) = plain_pod(Backend::Auto).await?;
    Init::install(&pod).set("--node-ip", pod.addresses().v6).fails_with("hostNetwork").await?;

    let bridge = "ip link add cni0 type bridge; ip link add veth0 master cni0 type veth peer veth1";
    pod.root_command("sh").args(["-ec", bridge]).run().await?;
    Init::install(&pod).fails_with("hostNetwork").await?;

    assert_eq!(fs::read_dir(pod.state_dir())?.count() + fs::read_dir(pod.trust_dir())?.count(), 0);
    expect_no_redirect(&pod).await
}

#[tokio::test]
async fn when_one_address_family_fails_the_other_is_undone() -> Result<()> {
    let (cluster, pod) = plain_pod(Backend::Iptables).await?;
    pod.root_command("ip").args(["-6", "route", "flush", "default"]).run().await?;

    let install = Init::install(&pod).set("--apiserver", cluster.address());
    install.flag(format!("--apiserver={}", cluster.address_v6())).fails_with("no route").await?;
    expect_no_redirect(&pod).await
}

#[tokio::test]
async fn a_record_that_cannot_be_read_is_left_alone() -> Result<()> {
    let (_, pod) = plain_pod(Backend::Auto).await?;
    let record = pod.state_dir().join("installation.json");
    for (text, reason) in [(r#"{"version": 2}"#, "it has format 2"), ("{", "cannot use")] {
        fs::write(&record, text)?;
        Init::install(&pod).fails_with(reason).await?;
        assert_eq!(fs::read_to_string(&record)?, text);
    }
    expect_no_redirect(&pod).await
}
