//! What an agent knows of the clusters that its operator calls.

use serde::{Deserialize, Serialize};

/// Whether an agent can reach one cluster, and which version that cluster runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterHealth {
    /// The cluster's name.
    pub name: String,
    /// Why the last attempt to reach the cluster failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreachable: Option<String>,
    /// The cluster's `gitVersion`, once the operator has had an answer from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

impl ClusterHealth {
    /// The Kubernetes distribution that the cluster runs, as far as its version shows.
    pub fn distribution(&self) -> Option<&'static str> {
        const MARKS: [(&str, &str); 10] = [
            ("+k3s", "k3s"),
            ("+rke2", "RKE2"),
            ("+k0s", "k0s"),
            ("-eks-", "EKS"),
            ("-gke.", "GKE"),
            ("-aliyun", "ACK"),
            ("-tke.", "TKE"),
            ("+IKS", "IKS"),
            ("+vmware", "Tanzu"),
            ("-mirantis", "MKE"),
        ];
        let version = self.version.as_ref()?;
        Some(MARKS.iter().find(|(mark, _)| version.contains(mark)).map_or("Kubernetes", |(_, name)| name))
    }
}
