//! The names and versions of clusters, for a client that talks to several.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of the cluster that the client itself runs in.
pub const HOME: &str = "home";
/// The most clusters that state is kept for. A request's URL can name any cluster, so there must be a bound.
pub const MAX_CLUSTERS: usize = 256;
/// The advice to give when [`is_name`] rejects a name.
pub const NAME_ADVICE: &str = "use up to 63 letters, digits, '-', '_' and '.'";

/// The cluster that a request is for. It is stored as its name, or as an empty string for the pod's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
#[schemars(inline, description = "")]
pub enum ClusterId {
    /// The cluster that the pod runs in.
    #[default]
    Home,
    /// A cluster that a kubeconfig or a gateway's path gives this name.
    Other(String),
}

impl ClusterId {
    /// Whether this is the cluster that the pod runs in.
    pub fn is_home(&self) -> bool {
        *self == Self::Home
    }

    /// The cluster's name, unless it is the pod's own.
    pub fn other(&self) -> Option<&str> {
        match self {
            Self::Home => None,
            Self::Other(name) => Some(name),
        }
    }

    /// The name that a policy knows the cluster by, which is [`HOME`] for the pod's own.
    pub fn name(&self) -> &str {
        self.other().unwrap_or(HOME)
    }

    /// The form in which it is stored, and goes into digests that are stored.
    pub fn stored(&self) -> &str {
        self.other().unwrap_or_default()
    }
}

impl From<String> for ClusterId {
    fn from(stored: String) -> Self {
        if stored.is_empty() { Self::Home } else { Self::Other(stored) }
    }
}

impl From<ClusterId> for String {
    fn from(cluster: ClusterId) -> Self {
        cluster.stored().to_owned()
    }
}

/// Whether a cluster can have this name, which must be a valid label value.
pub fn is_name(name: &str) -> bool {
    crate::selector::is_label_name(name)
}

/// The `gitVersion` in a reply from `/version`, if it is short and printable.
pub fn read_version(reply: &[u8]) -> Option<String> {
    let reply: serde_json::Value = serde_json::from_slice(reply).ok()?;
    let is_plain = |it: &&str| it.len() <= 64 && it.bytes().all(|byte| byte.is_ascii_graphic());
    reply["gitVersion"].as_str().filter(is_plain).map(str::to_owned)
}
