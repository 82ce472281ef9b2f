//! What an install is asked to do, and where the pod's files are.

use std::net::IpAddr;
use std::path::PathBuf;

use ctrlmesh_pod::inject::BackendChoice;
use ctrlmesh_pod::intercept::Intercepts;

use crate::apiserver::ApiserverAddress;
use crate::cgroup::PodCgroup;
use crate::policy_file::PolicyFile;
use crate::volumes::InterceptVolumes;

/// Where a pod's files are.
#[derive(Clone, Debug)]
pub struct PodDirectories {
    /// The real service-account volume, at the path where the operator's containers also see it.
    pub service_account: PathBuf,
    /// The directory that the operator's containers see in place of the service-account volume.
    pub trust: PathBuf,
    /// The agent's private directory.
    pub state: PathBuf,
}

/// What [`install`](crate::install()) is to do.
#[derive(Clone, Debug)]
pub struct InstallOptions {
    /// Which mechanisms may redirect the pod.
    pub backend: BackendChoice,
    /// Where the eBPF programs attach.
    pub cgroup: PodCgroup,
    /// The names and addresses by which clients reach the pod's one apiserver.
    pub apiserver: Vec<ApiserverAddress>,
    /// The node's addresses, if known. A pod that has one of them is on the host network.
    pub node_ips: Vec<IpAddr>,
    /// Whether `ca.crt` also holds the cluster's CA.
    pub keep_cluster_ca: bool,
    /// The pod's service-account, trust and state directories.
    pub directories: PodDirectories,
    /// What else to intercept.
    pub extras: ExtraIntercepts,
}

/// What a pod asks to have intercepted besides its own apiserver, and where the files for that are.
#[derive(Clone, Debug, Default)]
pub struct ExtraIntercepts {
    /// The webhook, clusters and egress that the pod asks to have intercepted.
    pub intercepts: Intercepts,
    /// The volumes that `intercepts` names.
    pub volumes: InterceptVolumes,
    /// The pod's policy, if that is a file. A pod that the file puts under `writes: DryRun` is set up as a shadow.
    pub policy: Option<PolicyFile>,
}
