//! The Job that owns all of a plan's objects. It runs no pod.
//!
//! Whoever runs the plan keeps moving its deadline. If they stop, Kubernetes fails the Job, deletes it, and collects
//! what it owns. So shadows go away even if the command line is killed and there is no manager.

use std::time::Duration;

use ctrlmesh_api::resource::keys;
use serde_json::{Value, json};

/// How long a plan's objects outlast the last [`deadline_patch`].
const GRACE: Duration = Duration::from_secs(45);

/// The owner of a plan of the workload called `workload`. The apiserver gives it its name.
pub fn owner_job(workload: &str) -> Value {
    // A shadow's name begins with the Job's, and must fit in a host name.
    let prefix = workload.get(..workload.floor_char_boundary(30)).unwrap_or_default().replace('.', "-");
    // It meets the restricted Pod Security Standard, so that admission has nothing to say.
    let security = json!({
        "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let container = json!({"name": "none", "image": "never-pulled", "imagePullPolicy": "Never", "securityContext": security});
    json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"generateName": format!("{prefix}-plan-"), "labels": {keys::PLAN: "owner"}},
        "spec": {
            "parallelism": 0, "activeDeadlineSeconds": GRACE.as_secs(), "ttlSecondsAfterFinished": 0,
            "template": {"spec": {"restartPolicy": "Never", "containers": [container]}},
        },
    })
}

/// The merge patch that keeps the Job of a plan which has run for `elapsed`.
pub fn deadline_patch(elapsed: Duration) -> Value {
    json!({"spec": {"activeDeadlineSeconds": (elapsed + GRACE).as_secs()}})
}
