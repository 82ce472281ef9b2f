//! A problem that `ctrlmesh doctor` reports, and the kinds of problem that it knows.

use ctrlmesh_wire::problem::ProblemSeverity;
use serde::Serialize;

/// The kind of problem that a finding is about. Scripts see these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[expect(missing_docs, reason = "docs/troubleshooting.md explains each")]
pub enum FindingCause {
    CrdsMissing,
    ManagerMissing,
    ManagerDown,
    WebhookMissing,
    WebhookDown,
    NothingMeshed,
    LabelOnWorkload,
    NotOptedIn,
    NotInjected,
    ContainerFailed,
    FilePolicy,
    NoReport,
    NotReady,
    Unsharded,
    ShardUnclear,
    OlderShard,
    HandingOver,
    PolicyBehind,
    PolicyElsewhere,
    InvalidPolicy,
    SelectsNoPod,
    PlanUnmet,
    NoLimits,
    ResourceNotServed,
    LockNeverRequested,
    LockForbidden,
    LockHeldByAnotherShard,
    WritesStopped,
    AuditWouldRefuse,
    Stuck,
    ClusterScopedHidden,
    Unchecked,
}

/// A problem that `ctrlmesh doctor` has found, and its fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DoctorFinding {
    /// An error needs a fix. A warning may be intended, or may go away by itself.
    pub severity: ProblemSeverity,
    /// The kind of problem.
    pub cause: FindingCause,
    /// The namespace. It is empty for a problem of the whole cluster.
    pub namespace: String,
    /// The object that has the problem, as `Kind/name`. It is empty if there is no single one.
    pub object: String,
    /// What is wrong.
    pub message: String,
    /// What to do.
    pub fix: String,
}

impl FindingCause {
    /// An error of this kind about `object`.
    pub(super) fn on(
        self,
        object: impl Into<String>,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> DoctorFinding {
        let (object, message, fix) = (object.into(), message.into(), fix.into());
        DoctorFinding {
            severity: ProblemSeverity::Error,
            cause: self,
            namespace: String::new(),
            object,
            message,
            fix,
        }
    }
}

impl DoctorFinding {
    pub(super) fn warning(self) -> Self {
        self.error_if(false)
    }

    pub(super) fn error_if(self, is_error: bool) -> Self {
        Self { severity: if is_error { ProblemSeverity::Error } else { ProblemSeverity::Warning }, ..self }
    }
}
