//! A plan's shadows as stand-in pods, for the demo and the benchmark, which have no kubelet.

use std::time::Duration;

use anyhow::{Result, bail};
use ctrlmesh_api::resource::keys;
use ctrlmesh_plan::compare::ShadowOutcome;
use ctrlmesh_plan::progress::ShadowStatus;
use ctrlmesh_plan::record::{PROGRESS_PATH, RECORDING_PATH};
use serde_json::json;

use crate::pod::{Pod, PodBuilder};
use crate::wait::eventually_within;

const TIMEOUT: Duration = Duration::from_mins(5);

impl PodBuilder {
    /// Makes the pod a plan's shadow.
    pub fn planning(self) -> Self {
        self.annotation(keys::PLAN, "true")
    }
}

impl Pod {
    /// Waits until this shadow has been quiet for `settle`, and reads its recording.
    pub async fn settled_shadow(&self, settle: Duration) -> Result<ShadowOutcome> {
        eventually_within(TIMEOUT, "the shadow has settled", || async {
            let progress = serde_json::from_str(&self.admin(PROGRESS_PATH).await?.success()?.text())?;
            match ShadowStatus::of(&json!({"status": {"phase": "Running"}}), Ok(&progress), settle) {
                ShadowStatus::Settled => Ok(()),
                other => bail!("{other:?}"),
            }
        })
        .await?;
        let recording = serde_json::from_str(&self.admin(RECORDING_PATH).await?.success()?.text())?;
        Ok(ShadowOutcome { pod: self.name().to_owned(), recording, ..ShadowOutcome::default() })
    }
}
