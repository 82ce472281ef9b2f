//! Finds out whether a deletecollection that failed has removed anything.

use std::collections::HashSet;

use ctrlmesh_policy::breaker::{StoredObject, UidDigest};

use crate::call::pages::ListPager;

/// Lists the collection again, to see whether all of its objects have survived.
pub struct SurvivorCheck {
    pub(super) pages: ListPager,
    /// The objects that were not terminating before the request. `None` if they were too many.
    pub(super) live: Option<HashSet<UidDigest>>,
}

impl SurvivorCheck {
    pub async fn finds_all(mut self) -> bool {
        let Some(mut missing) = self.live else { return false };
        while let Ok(Some(objects)) = self.pages.next_objects().await {
            for uid in objects.iter().filter(|it| !it.is_terminating()).filter_map(StoredObject::uid) {
                missing.remove(&uid);
            }
        }
        missing.is_empty()
    }
}
