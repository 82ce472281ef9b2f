//! How the breakers' log names each kind of request.

use std::fmt;

use ctrlmesh_policy::egress::OutboundCall;
use ctrlmesh_wire::request::RequestInfo;

use crate::breakers::LoggedRequest;
use crate::call::Call;

/// A request to an apiserver.
pub enum AuditedRequest<'a> {
    Unsent(&'a RequestInfo, &'a Call),
    /// With the id that its reply had.
    Answered(&'a RequestInfo, Option<&'a str>),
}

impl fmt::Display for AuditedRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unsent(request, _) | Self::Answered(request, _)) = self;
        request.fmt(f)
    }
}

impl LoggedRequest for AuditedRequest<'_> {
    fn audit_id(&self) -> Option<&str> {
        match self {
            Self::Unsent(_, call) => Some(call.audit_id()),
            Self::Answered(_, id) => *id,
        }
    }
}

impl LoggedRequest for OutboundCall<'_> {
    fn audit_id(&self) -> Option<&str> {
        None
    }
}
