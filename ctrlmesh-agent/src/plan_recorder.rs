//! The recording of a plan's shadow, shared by its requests and the admin port.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ctrlmesh_plan::record::ShadowRecorder;
use ctrlmesh_policy::egress::OutboundCall;
use parking_lot::{Mutex, MutexGuard};

use crate::state::StateDir;

/// In the state directory: it says that a recording has begun. The recording itself never reaches a disk.
const BEGUN_FILE: &str = "plan.begun";
/// The least time between two of a shadow's requests, which makes 250 a second.
const REQUEST_INTERVAL: Duration = Duration::from_millis(4);
/// How far a shadow that has been idle may run ahead of that rate.
const BURST: Duration = Duration::from_millis(200);

/// Records what a plan's shadow does, and limits its rate.
pub struct PlanRecorder {
    recorder: Mutex<ShadowRecorder>,
    /// When the next request may be sent.
    next_request: Mutex<Instant>,
}

/// Keeps the shadow from counting as quiet, until it is dropped.
pub struct NewRequest(pub Arc<PlanRecorder>);

impl PlanRecorder {
    pub fn new() -> Arc<Self> {
        let now = Instant::now();
        Arc::new(Self { recorder: Mutex::new(ShadowRecorder::new(now)), next_request: Mutex::new(now) })
    }

    /// Call this before the pod is served. If an earlier agent has served it, the recording is marked as incomplete.
    pub fn begin(&self, state: &StateDir) -> Result<()> {
        if state.read(BEGUN_FILE)?.is_some() {
            self.lock().mark_incomplete();
        }
        state.write(BEGUN_FILE, b"")
    }

    pub fn lock(&self) -> MutexGuard<'_, ShadowRecorder> {
        self.recorder.lock()
    }

    /// Only the host and port are kept, since a URL may hold a secret.
    pub fn note_outside_call(&self, call: &OutboundCall<'_>, is_refused: bool) {
        self.lock().outside_call(format!("{}:{}", call.host, call.port), is_refused);
    }

    /// Waits until the rate limit lets one more request go.
    pub async fn throttle(&self) {
        let now = Instant::now();
        let turn = {
            let mut next = self.next_request.lock();
            let turn = (*next).max(now.checked_sub(BURST).unwrap_or(now));
            *next = turn + REQUEST_INTERVAL;
            turn
        };
        if turn > now {
            tokio::time::sleep(turn - now).await;
        }
    }
}

impl Drop for NewRequest {
    fn drop(&mut self) {
        self.0.lock().end();
    }
}
