//! Tests of rollouts, run against a simulated cluster.

mod analysis;
mod progress;
mod settings;
mod world;

use ctrlmesh_api::resource::RolloutPhase::*;
use ctrlmesh_api::resource::Tally;
use serde_json::json;

use self::world::*;
use super::*;

const CANARY: &str = "db-0-canary";
const FIRST: &str = "db-1-normal";
const SECOND: &str = "db-2-normal";

/// An operator that deletes all that it sees as it starts, and then has nothing more to delete.
const DESTRUCTIVE: Behaviour =
    |led| if led == 0 { Tally { requests: 9, writes: 8, deletes: 8, ..NOTHING } } else { GOOD(led) };

impl World {
    fn failure(&mut self) -> String {
        self.until_phase(RollingBack);
        let news = self.news.last().unwrap();
        assert!(news.is_warning && news.note.ends_with(self.status().failure.as_ref().unwrap()), "{news:?}");
        self.status().failure.clone().unwrap()
    }
}
