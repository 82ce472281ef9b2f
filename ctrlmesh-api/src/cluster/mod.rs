//! The clusters that an operator drives besides its own: how each is named, reached and reported.

mod gateway;
mod kubeconfig;
#[cfg(test)]
mod tests;

pub use gateway::{Gateway, Inner, PREFIX_HEADER};
pub use kubeconfig::{Entry, Kubeconfig, Material, SERVICE_NAMES, Server};
use serde::{Deserialize, Serialize};

/// What a policy calls the cluster that the pod runs in.
pub const HOME: &str = "home";
/// How many clusters of one pod get buckets, metrics and a status of their own. A gateway's URL can name any.
pub const MOST_CLUSTERS: usize = 256;
/// What [`is_name`] asks for.
pub const NAME_RULE: &str = "use up to 63 letters, digits, '-', '_' and '.'";

/// Whether a cluster can be called this: it must be fit to be a selector's value.
pub fn is_name(name: &str) -> bool {
    crate::selector::is_label_name(name)
}

/// What an agent knows of one cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Sighting {
    /// The cluster's name.
    pub name: String,
    /// Why the last try to reach it failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreachable: Option<String>,
    /// Its `gitVersion`, once the operator has had an answer from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

impl Sighting {
    /// Whose build of Kubernetes it runs, as far as the version shows.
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

/// The `gitVersion` in a reply from `/version`, if it is fit to be shown.
pub fn read_version(reply: &[u8]) -> Option<String> {
    let reply: serde_json::Value = serde_json::from_slice(reply).ok()?;
    let is_plain = |it: &&str| it.len() <= 64 && it.bytes().all(|byte| byte.is_ascii_graphic());
    reply["gitVersion"].as_str().filter(is_plain).map(str::to_owned)
}
