//! `ctrlmesh pause` and `ctrlmesh resume`. A pause is a CircuitBreaker of its own, and resuming deletes it.
//!
//! So neither touches a resource that someone else keeps: a GitOps tool cannot undo the pause, and a
//! `DryRun` is still there afterwards, with its shadow never having tried for the live lock.

use std::hash::Hasher;

use ctrlmesh_api::resource::{CircuitBreaker, CircuitBreakerSpec, WriteMode, keys};
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use ctrlmesh_wire::selector::LabelSelector;
use kube::ResourceExt;

const MAX_NAME_BYTES: usize = 253;

/// The pods of one namespace that a pause is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PauseSubject {
    /// The pods that a workload or a CircuitBreaker selects.
    Object {
        /// The object's kind.
        kind: &'static str,
        /// The object's name.
        name: String,
    },
    /// The pods with these labels.
    Selected(LabelSelector),
    /// Every meshed pod.
    All,
}

impl PauseSubject {
    /// The name of the CircuitBreaker that pauses these pods. The order of a selector's terms makes no difference.
    pub fn pause_name(&self) -> String {
        let digest = |text: &str| {
            let mut hasher = fnv::FnvHasher::default();
            hasher.write(text.as_bytes());
            format!("{:016x}", hasher.finish())
        };
        match self {
            Self::Object { kind, name } => {
                let prefix = format!("pause-{}-", kind.to_lowercase());
                let fits = prefix.len() + name.len() <= MAX_NAME_BYTES;
                prefix + &if fits { name.clone() } else { digest(name) }
            }
            Self::Selected(selector) => {
                let mut terms: Vec<_> = selector.requirements().map(|it| it.to_string()).collect();
                terms.sort();
                terms.dedup();
                format!("pause-selector-{}", digest(&terms.join(",")))
            }
            Self::All => "pause-all".to_owned(),
        }
    }

    /// The CircuitBreaker that pauses these pods. `selector` is what the subject resolves to, and `lock` names a
    /// leader lock that stays writable.
    pub fn pause(&self, selector: Option<LabelSelector>, lock: Option<String>) -> CircuitBreaker {
        let spec = CircuitBreakerSpec {
            selector,
            writes: WriteMode::Paused,
            leader_election_name: lock,
            ..Default::default()
        };
        let mut pause = CircuitBreaker::new(&self.pause_name(), spec);
        pause.labels_mut().insert(keys::PAUSE.to_owned(), "true".to_owned());
        pause
    }
}

/// Whether [`PauseSubject::pause`] made `breaker`, and nobody has since given it rules that would be lost with it.
pub fn is_pause(breaker: &CircuitBreaker) -> bool {
    let spec = &breaker.spec;
    breaker.labels().contains_key(keys::PAUSE)
        && spec.writes != WriteMode::DryRun
        && spec.rate_limitings.is_empty()
        && spec.traffic_intercept_rules.is_empty()
}

/// The names of the CircuitBreakers that set `writes` for any of the pods that `selector` picks.
pub fn breakers_with(
    namespace: &NamespaceSnapshot,
    writes: WriteMode,
    selector: Option<&LabelSelector>,
) -> Vec<String> {
    let resources = namespace.resources();
    let pods = namespace.active_pods().filter(|pod| pod.identity.meets(selector));
    let breakers = pods.flat_map(|pod| resources.breakers_for(&pod.identity));
    let mut names: Vec<_> = breakers.filter(|it| it.spec.writes == writes).map(|it| it.name_any()).collect();
    names.sort();
    names.dedup();
    names
}
