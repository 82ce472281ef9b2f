//! With no `--cgroup`, an init container finds its pod's cgroup.

use ctrlmesh_tests::{Backend, Result};

use super::init::Init;
use super::{bpf, expect_no_redirect, expect_redirected, plain_pod};

/// What a runtime gives a container: its own pids, and a `/sys/fs/cgroup` that starts at its own cgroup.
const CONTAINER: &str = r#"exec unshare --cgroup --pid --fork --mount-proc sh -ec '
    umount /sys/fs/cgroup; mount -t cgroup2 -o ro cgroup2 /sys/fs/cgroup; exec "$@"' sh "$@""#;

#[tokio::test]
async fn through_a_read_only_mount_of_the_nodes_tree() -> Result<()> {
    for (mount_point, flag) in [
        ("/run/ctrlmesh/cgroup", None),
        ("/run/hybrid-cgroups/unified", Some("--cgroup-root=/run/hybrid-cgroups")),
    ] {
        let (cluster, pod) = plain_pod(Backend::Ebpf).await?;
        let script =
            format!("mkdir -p {mount_point}; mount --bind -o ro /sys/fs/cgroup {mount_point}; {CONTAINER}");
        let install = Init::install(&pod).without_flag("--cgroup").through(script);
        flag.into_iter().fold(install, Init::flag).succeeds().await?;

        assert_eq!(bpf::attached(pod.cgroup())?.len(), 4);
        expect_redirected(&pod, cluster.address()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_containers_own_cgroup_is_not_taken_for_the_pods() -> Result<()> {
    let (_, pod) = plain_pod(Backend::Ebpf).await?;
    let install = Init::install(&pod).without_flag("--cgroup").through(CONTAINER);
    install.fails_with("the pod's cgroup is not visible").await?;

    assert_eq!(bpf::attached(&pod.cgroup().join("init"))?, [0; 0]);
    expect_no_redirect(&pod).await
}
