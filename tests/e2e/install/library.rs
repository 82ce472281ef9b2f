//! The library acts on the network namespace of the thread that calls it, not on the process's.

use std::fs;
use std::process::Command;

use anyhow::{anyhow, ensure};
use ctrlmesh_init::{InstallOptions, PodCgroup, PodDirectories};
use ctrlmesh_pod::inject::BackendChoice;
use ctrlmesh_tests::{Result, sandbox};
use nix::sched::{CloneFlags, unshare};

#[test]
fn threads_prepare_different_namespaces_at_once() -> Result<()> {
    let threads = [(); 2].map(|()| std::thread::spawn(prepare_a_namespace));
    for thread in threads {
        thread.join().map_err(|_| anyhow!("a thread panicked"))??;
    }
    Ok(())
}

fn prepare_a_namespace() -> Result<()> {
    let [service_account, trust, state] = ["volume", "trust", "state"].map(sandbox::scratch);
    let directories = PodDirectories { service_account: service_account?, trust: trust?, state: state? };
    fs::write(directories.service_account.join("ca.crt"), "")?;
    unshare(CloneFlags::CLONE_NEWNET)?;
    let network =
        Command::new("sh").args(["-ec", "ip link set lo up; ip address add 10.96.0.1 dev lo"]).status()?;
    ensure!(network.success(), "cannot set up the namespace");

    let options = InstallOptions {
        backend: BackendChoice::Iptables,
        cgroup: PodCgroup::default(),
        apiserver: vec!["10.96.0.1:443".parse()?],
        node_ips: ctrlmesh_tests::NODE.both().into(),
        keep_cluster_ca: false,
        directories,
        extras: Default::default(),
    };
    let installed = ctrlmesh_init::install(&options)?;
    assert_eq!(ctrlmesh_init::status(&options.directories.state)?, installed);
    assert_eq!(ctrlmesh_init::uninstall(&options.directories)?, Some(installed));
    Ok(())
}
