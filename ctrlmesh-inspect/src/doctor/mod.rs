//! `ctrlmesh doctor`: finds the usual reasons why an operator is not sharded or guarded, each with its fix.
//!
//! The command line reads a [`Survey`], and [`diagnose`] runs four groups of checks on it: `installation`,
//! `injection`, `policy` and `pods`.

mod injection;
mod installation;
mod pods;
mod policy;

use std::collections::{BTreeMap, BTreeSet};

use ctrlmesh_api::resource::keys;
use ctrlmesh_control::namespace::Namespace;
use ctrlmesh_handover::report::LockUse;
use ctrlmesh_wire::problem::Severity;
use ctrlmesh_wire::selector::Labels;
use k8s_openapi::api::core::v1 as core;
use serde::Serialize;

pub use injection::{Template, has_agent};
pub use installation::{Installation, Webhook};

/// All that `ctrlmesh doctor` has read of a cluster.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The state of ctrlmesh's own parts.
    pub installation: Installation,
    /// The resources that each API group serves. `None` for a group that did not answer.
    pub served: BTreeMap<String, Option<BTreeSet<String>>>,
    /// The namespaces to examine.
    pub sites: Vec<Site>,
    /// The other namespaces that have a ctrlmesh resource or a meshed pod.
    pub others: Vec<Namespace>,
    /// A message for each check that was skipped because something could not be read.
    pub unread: Vec<String>,
}

/// A namespace that `ctrlmesh doctor` examines, with more than the manager would know of it.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// What the manager would know of the namespace.
    pub mesh: Namespace,
    /// The Namespace object's labels, if they could be read.
    pub labels: Option<Labels>,
    /// All the pods, meshed or not.
    pub pods: Vec<core::Pod>,
    /// All the workloads.
    pub templates: Vec<Template>,
    /// The renamed locks that a ServiceAccount, by name, needs and may not update.
    pub forbidden_locks: Vec<(String, LockUse)>,
}

/// The kind of problem that a finding is about. Scripts see these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[expect(missing_docs, reason = "docs/troubleshooting.md explains each")]
pub enum Cause {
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
pub struct Finding {
    /// An error needs a fix. A warning may be intended, or may go away by itself.
    pub severity: Severity,
    /// The kind of problem.
    pub cause: Cause,
    /// The namespace. It is empty for a problem of the whole cluster.
    pub namespace: String,
    /// The object that has the problem, as `Kind/name`. It is empty if there is no single one.
    pub object: String,
    /// What is wrong.
    pub message: String,
    /// What to do.
    pub fix: String,
}

impl Cause {
    /// An error of this kind about `object`.
    fn on(self, object: impl Into<String>, message: impl Into<String>, fix: impl Into<String>) -> Finding {
        let (object, message, fix) = (object.into(), message.into(), fix.into());
        Finding { severity: Severity::Error, cause: self, namespace: String::new(), object, message, fix }
    }
}

impl Finding {
    fn warning(self) -> Self {
        self.error_if(false)
    }

    fn error_if(self, is_fault: bool) -> Self {
        Self { severity: if is_fault { Severity::Error } else { Severity::Warning }, ..self }
    }
}

impl Survey {
    /// Runs every check. Causes are listed ahead of their effects.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = installation::examine(self);
        for site in &self.sites {
            let found = [injection::examine(site), policy::examine(site, self), pods::examine(site, self)];
            let placed = |it| Finding { namespace: site.mesh.name.clone(), ..it };
            findings.extend(found.into_iter().flatten().map(placed));
        }
        if self.meshed_pods() == 0 {
            let fix = format!(
                "pick the operator's namespace with -n, or label its pod template {}=true",
                keys::ENABLE_PROXY
            );
            findings.push(Cause::NothingMeshed.on("", "no pod here has an agent", fix));
        }
        let unchecked = |why| Cause::Unchecked.on("", why, "run this as a user who may read that").warning();
        findings.extend(self.unread.iter().map(unchecked));
        findings
    }

    /// How many of the examined pods have an agent.
    pub fn meshed_pods(&self) -> usize {
        self.sites.iter().flat_map(|site| &site.pods).filter(|pod| has_agent(pod)).count()
    }
}
