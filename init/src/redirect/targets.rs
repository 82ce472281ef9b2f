//! The connections that a backend must redirect.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use ctrlmesh_pod::intercept::Redirects;

/// The destinations to redirect.
pub type AddressSet = BTreeSet<SocketAddr>;

/// All that a backend must redirect.
pub struct RedirectTargets<'a> {
    pub apiserver: AddressSet,
    pub redirects: &'a Redirects,
    /// The user who is exempt besides the agent.
    pub mesh_proxy_uid: Option<u32>,
}
