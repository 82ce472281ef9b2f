//! Keeps the pod's private CA out of the cluster.
//!
//! A write's body is scanned as it passes, so a long one is not held. The chunk that completes the CA is never sent,
//! and the apiserver stores nothing of a body that breaks off.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ctrlmesh_policy::pod_ca::{CaFingerprint, CaScanner};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::RequestInfo;
use tracing::warn;

use crate::body::RequestBody;
use crate::call::{Call, CallResult};

/// Whether the CA has been found in one call's body.
pub struct PodCaScan(Option<Arc<AtomicBool>>);

impl PodCaScan {
    /// Starts scanning a write's body. This must come before any stage reads the body.
    pub fn start(
        private_ca: Option<&Arc<CaFingerprint>>,
        call: &mut Call,
        request: Option<&RequestInfo>,
    ) -> Self {
        let private_ca = private_ca.filter(|_| request.is_some_and(RequestInfo::is_write));
        let (Some(private_ca), RequestBody::Streaming(upload)) = (private_ca, &mut call.payload) else {
            return Self(None);
        };
        let found = Arc::new(AtomicBool::new(false));
        let (mut scanner, flag) = (CaScanner::new(private_ca.clone()), found.clone());
        upload.set_scanner(Box::new(move |chunk| {
            let is_found = scanner.finds_in(chunk);
            flag.fetch_or(is_found, Ordering::Relaxed) || is_found
        }));
        Self(Some(found))
    }

    /// Gives the true reason for a call that failed because its body was stopped.
    pub fn conclude(self, outcome: CallResult, call: &Call, request: Option<&RequestInfo>) -> CallResult {
        if !self.0.is_some_and(|found| found.load(Ordering::Relaxed)) {
            return outcome;
        }
        let request = request.map(ToString::to_string);
        warn!(request, reason = %Refusal::PodCa, audit_id = call.audit_id(), "a write is refused");
        Err(Refusal::PodCa)
    }
}

#[cfg(test)]
mod tests;
