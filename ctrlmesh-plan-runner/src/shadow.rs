//! Follows one shadow: its pod, its agent's progress, and at the end its recording and log.

use std::time::Duration;

use anyhow::{Context, Result};
use ctrlmesh_plan::compare::ShadowOutcome;
use ctrlmesh_plan::progress::{ShadowStatus, has_started};
use ctrlmesh_plan::record::{PROGRESS_PATH, RECORDING_PATH, ShadowProgress, ShadowRecording};
use ctrlmesh_plan::shadow::ShadowPod;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::admin_port;
use crate::objects::PlanObjects;

const READ_TIMEOUT: Duration = Duration::from_secs(30);
const LOG_LINES: i64 = 15;
const LOG_BYTES: i64 = 8 << 10;

/// A shadow whose pod has been created.
pub struct RunningShadow {
    pods: Api<Pod>,
    name: String,
    shard: Option<String>,
    /// The operator's first container.
    container: String,
    pub status: ShadowStatus,
    pub progress: ShadowProgress,
}

impl RunningShadow {
    pub fn new(pods: Api<Pod>, pod: &ShadowPod) -> Self {
        let text =
            |path: &str| pod.manifest.pointer(path).and_then(|it| it.as_str()).unwrap_or_default().to_owned();
        Self {
            pods,
            name: text("/metadata/name"),
            shard: pod.shard.clone(),
            container: text("/spec/containers/0/name"),
            status: ShadowStatus::Waiting("has not started".to_owned()),
            progress: ShadowProgress::default(),
        }
    }

    /// Brings the status up to date, unless the shadow has failed.
    pub async fn poll(&mut self, objects: &PlanObjects, settle: Duration) {
        if matches!(self.status, ShadowStatus::Failed { .. }) {
            return;
        }
        self.status = match objects.pod(&self.name).await {
            Err(error) => ShadowStatus::Waiting(format!("cannot be read: {error:#}")),
            Ok(pod) if !has_started(&pod) => ShadowStatus::of(&pod, Err(""), settle),
            Ok(pod) => match self.read(PROGRESS_PATH).await {
                Ok(progress) => {
                    self.progress = progress;
                    ShadowStatus::of(&pod, Ok(&self.progress), settle)
                }
                Err(error) => ShadowStatus::of(&pod, Err(&format!("{error:#}")), settle),
            },
        };
    }

    /// What has come of the shadow. One that `is_cut_short` by another's failure is not blamed for being unsettled.
    pub async fn outcome(&self, is_cut_short: bool) -> ShadowOutcome {
        let recording = self.read::<ShadowRecording>(RECORDING_PATH).await;
        let (failure, container) = match (&self.status, &recording) {
            (ShadowStatus::Failed { reason, container }, _) => (Some(reason.clone()), container.as_deref()),
            _ if is_cut_short => (None, None),
            (ShadowStatus::Waiting(reason), _) => (Some(reason.clone()), None),
            (ShadowStatus::Settled, Err(error)) => (Some(format!("cannot be read: {error:#}")), None),
            (ShadowStatus::Settled, Ok(_)) => (None, None),
        };
        let log = if failure.is_some() {
            self.log(container.unwrap_or(&self.container)).await
        } else {
            String::new()
        };
        ShadowOutcome {
            pod: self.name.clone(),
            shard: self.shard.clone(),
            recording: recording.unwrap_or_default(),
            failure,
            log,
        }
    }

    async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let read = timeout(
            READ_TIMEOUT,
            admin_port::call_forwarded(&self.pods, &self.name, hyper::Method::GET, path),
        )
        .await;
        read.context("it does not answer").flatten().context("port-forward to its agent")
    }

    /// The end of the log of the run that has ended, or else of the present one. It is empty if neither can be read.
    async fn log(&self, container: &str) -> String {
        for previous in [true, false] {
            let (container, tail_lines, limit_bytes) =
                (Some(container.to_owned()), Some(LOG_LINES), Some(LOG_BYTES));
            let which = LogParams { container, previous, tail_lines, limit_bytes, ..LogParams::default() };
            match self.pods.logs(&self.name, &which).await {
                // kubelet answers with this text, and with success, once it has removed the container.
                Ok(log) if !log.starts_with("unable to retrieve container logs") => return log,
                _ => {}
            }
        }
        String::new()
    }
}
