//! Remembers for a while what the apiserver has said about a resource.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ctrlmesh_wire::request::RequestInfo;

/// An answer for each cluster, group, version and resource, which is forgotten after `SECONDS`.
pub struct Recent<T, const SECONDS: u64>(Mutex<HashMap<[String; 4], (T, Instant)>>);

impl<T, const SECONDS: u64> Default for Recent<T, SECONDS> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Copy, const SECONDS: u64> Recent<T, SECONDS> {
    pub fn get(&self, request: &RequestInfo) -> Option<T> {
        self.fresh().get(&key(request)).map(|(answer, _)| *answer)
    }

    pub fn insert(&self, request: &RequestInfo, answer: T) {
        self.fresh().insert(key(request), (answer, Instant::now()));
    }

    fn fresh(&self) -> MutexGuard<'_, HashMap<[String; 4], (T, Instant)>> {
        let mut answers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        answers.retain(|_, (_, learnt)| learnt.elapsed() < Duration::from_secs(SECONDS));
        answers
    }
}

fn key(request: &RequestInfo) -> [String; 4] {
    [&request.cluster, &request.group, &request.version, &request.resource].map(String::clone)
}
