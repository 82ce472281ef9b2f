//! The error of injection.

/// Why a pod cannot be meshed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InjectionError(pub(super) String);
