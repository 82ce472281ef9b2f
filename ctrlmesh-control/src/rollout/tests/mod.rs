//! Tests of rollouts, run against a simulated cluster.

mod analysis;
mod progress;
mod rehearsal;
mod settings;
mod simulation;

use std::time::Duration;

use ctrlmesh_api::resource::RequestCounts;
use ctrlmesh_api::resource::RolloutPhase::*;
use ctrlmesh_api::root;
use serde_json::json;

use self::simulation::*;
use super::*;

const CANARY: &str = "db-0-canary";
const FIRST: &str = "db-1-normal";
const SECOND: &str = "db-2-normal";

/// An operator that deletes all that it sees as it starts, and then has nothing more to delete.
const DESTRUCTIVE: OperatorBehaviour =
    |led| if led == 0 { RequestCounts { requests: 9, writes: 8, deletes: 8, ..NOTHING } } else { GOOD(led) };

impl RolloutSimulation {
    fn failure(&mut self) -> String {
        self.until_phase(RollingBack);
        let event = self.events.last().unwrap();
        assert!(
            event.is_warning && event.note.ends_with(self.status().failure.as_ref().unwrap()),
            "{event:?}"
        );
        self.status().failure.clone().unwrap()
    }
}
