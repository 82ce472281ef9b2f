//! Tells a ConfigMap or Endpoints that is a leader lock from one that an operator manages.

use ctrlmesh_wire::body::{self, ObjectKeys};
use ctrlmesh_wire::encoding::Encoding;
use memchr::memmem;

use super::LockCertainty;

/// Where client-go, and the libraries that follow it, keep the record of an election.
const LEADER_ANNOTATION: &str = "control-plane.alpha.kubernetes.io/leader";
/// How Spring Cloud Kubernetes and Apache Camel begin the data key that names the leader.
const LEADER_KEY_PREFIXES: [&str; 2] = ["leader.id.", "leader.pod."];

/// Whether the content of a ConfigMap or Endpoints shows it to be a lock, and of which sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockContent {
    /// Nothing marks it as a lock.
    Ordinary,
    /// A lock that its holder must keep renewing.
    RenewedLock,
    /// A lock that is held for as long as the Pod that owns it exists.
    LockForLife,
}

impl LockContent {
    /// Reads an object or a merge patch. What cannot be read is ordinary: the apiserver will reject it.
    ///
    /// A Pod can only own objects of its own namespace, so an owner counts only where `is_beside_pod`.
    pub fn of(encoding: Encoding, object: &[u8], is_beside_pod: bool) -> Self {
        let ObjectKeys { annotations, owner_kinds, data } = body::keys(encoding, object).unwrap_or_default();
        let names_leader = |key: &String| LEADER_KEY_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
        if annotations.iter().any(|key| key == LEADER_ANNOTATION) || data.iter().any(names_leader) {
            Self::RenewedLock
        } else if is_beside_pod && data.is_empty() && owner_kinds == ["Pod"] {
            Self::LockForLife
        } else {
            Self::Ordinary
        }
    }

    /// Whether the content marks the object as a lock.
    pub fn is_lock(self) -> bool {
        self != Self::Ordinary
    }
}

/// False if [`LockContent::of`] is sure to find `reply` ordinary, which this tells at a fraction of the cost.
///
/// It holds only for an object that the apiserver has encoded. A caller could write a letter as an escape.
pub fn may_be_marked(reply: &[u8]) -> bool {
    ["leader", "Pod"].iter().any(|word| memmem::find(reply, word.as_bytes()).is_some())
}

/// Whether an object that nothing marks as a lock is taken for one, given which of its two names exist.
///
/// Some operators elect with a ConfigMap of their own design, and keep it beside their pods. One that has a Lease
/// does not, and an object that was there before the shard's lock is more likely the operator's configuration.
pub fn is_unmarked_lock(
    certainty: LockCertainty,
    uses_lease: bool,
    has_renamed: bool,
    has_original: bool,
) -> bool {
    certainty == LockCertainty::Likely && !uses_lease && (has_renamed || !has_original)
}
