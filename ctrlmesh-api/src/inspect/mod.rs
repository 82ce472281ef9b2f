//! What the command line makes of a cluster. Like the manager, it decides from a [`Namespace`] alone.
//!
//! It reads the agents' reports and not the resources' `status`, so it is right while the manager is down.

pub mod doctor;
mod ownership;
mod pause;
mod status;
#[cfg(test)]
mod tests;
mod uptake;

pub use ownership::{Division, Move, Portion, divisions, moves};
pub use pause::{Subject, is_pause};
pub use status::{ClusterStatus, PodStatus, PolicyState, rule_title};
pub use uptake::{Awaited, Uptake};

use crate::manage::Namespace;
use crate::policy::{Kind, Observed, Resources};

impl Namespace {
    /// Its valid resources.
    pub fn resources(&self) -> Resources {
        fn valid<R: Kind>(all: &[Observed<R>]) -> Vec<R> {
            all.iter().filter_map(Observed::valid).cloned().collect()
        }
        Resources {
            shards: valid(&self.shards),
            breakers: valid(&self.breakers),
            faults: valid(&self.faults),
        }
    }
}
