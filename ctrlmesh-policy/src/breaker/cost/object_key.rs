//! How a `perObject` rule tells objects apart.

use ctrlmesh_wire::request::RequestInfo;

use crate::breaker::digest::digest;
use crate::egress::OutboundCall;

/// How many objects one `perObject` rule tracks.
pub const TRACKED_OBJECTS: usize = 2048;

/// The length to which a label is cut, so that it fits a record of the state file.
const LABEL_BYTES: usize = 180;

/// Identifies the object that a request is about, for a `perObject` rule. Its subresources count as part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ObjectKey {
    pub key: u64,
    /// The object's name for people, such as `deployments.apps shop/web`.
    pub label: String,
}

impl ObjectKey {
    /// The object of `request`. Requests with no name, such as lists, share their collection's `*`.
    pub fn of(request: &RequestInfo) -> Self {
        let RequestInfo { group, resource, namespace, name, .. } = request;
        let namespace = if request.is("", "namespaces") { "" } else { namespace };
        let name = if name.is_empty() { "*" } else { name };
        let dot = if group.is_empty() { "" } else { "." };
        let slash = if namespace.is_empty() { "" } else { "/" };
        let place = request.cluster.other().map(|name| format!(" in cluster {name}")).unwrap_or_default();
        Self::labelled(&format!("{resource}{dot}{group} {namespace}{slash}{name}{place}"))
    }

    /// The host of `call`, which counts as one object. The path is left out, because it can hold a secret and labels
    /// are logged.
    pub fn of_outbound(call: &OutboundCall<'_>) -> Self {
        Self::labelled(&format!("host {}", call.host))
    }

    fn labelled(label: &str) -> Self {
        Self {
            key: digest(&[label.as_bytes()]),
            label: label[..label.floor_char_boundary(LABEL_BYTES)].into(),
        }
    }
}
