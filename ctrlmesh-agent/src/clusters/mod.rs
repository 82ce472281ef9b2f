//! The operator's other clusters: the servers of its kubeconfigs, and what lies behind gateways.

mod client_certificates;
mod kubeconfigs;
mod paths;
mod remote;
mod table;

pub use self::kubeconfigs::KubeconfigFollower;
pub use self::remote::{RemoteApiserver, RemoteConnection};
pub use self::table::ClusterTable;
