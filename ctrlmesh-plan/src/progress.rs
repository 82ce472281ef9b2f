//! Says whether a shadow has settled, what it is still doing, or why it never will.

use std::time::Duration;

use serde_json::Value;

use crate::record::ShadowProgress;

/// The reasons for which a container waits that only a person can mend.
const FATAL_WAITS: [&str; 5] = [
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

/// Where a shadow stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShadowStatus {
    /// It has led if it elects at all, has listed all that it watches, and is quiet.
    Settled,
    /// It may yet settle. The text follows "it", and is the reason if the time runs out.
    Waiting(String),
    /// It will not settle.
    Failed {
        /// Why not. The text follows "it".
        reason: String,
        /// The container whose log may say more.
        container: Option<String>,
    },
}

impl ShadowStatus {
    /// The status of `pod`, whose agent has answered with `progress` or failed to. It must be quiet for `settle`.
    pub fn of(pod: &Value, progress: Result<&ShadowProgress, &str>, settle: Duration) -> Self {
        if let Some(failed) = failure(pod) {
            return failed;
        }
        let progress = match progress {
            Ok(progress) => progress,
            Err(_) if !has_started(pod) => {
                return Self::Waiting(format!("has not started{}", why_pending(pod)));
            }
            Err(error) => return Self::Waiting(format!("cannot be read: {error}")),
        };
        let failed = |reason: String| Self::Failed { reason, container: None };
        let is_quiet = progress.quiet_seconds >= settle.as_secs_f64();
        let has_led = progress.locks.is_empty() || progress.locks.iter().any(|it| it.is_held);
        if progress.is_incomplete {
            failed("lost its recording when its agent was restarted".to_owned())
        } else if let Some(lock) = progress.locks.first().filter(|_| !has_led) {
            Self::Waiting(format!(
                "has never led: it reads {} {}, and does not take it",
                lock.resource, lock.name
            ))
        } else if !progress.failed_lists.is_empty() {
            Self::Waiting(format!("cannot list {}", progress.failed_lists.join(", ")))
        } else if !progress.has_listed {
            let reason = "has never listed or watched anything".to_owned();
            match progress.denied_reads.first() {
                Some(denied) if is_quiet => failed(format!("{reason}: it {denied}")),
                _ => Self::Waiting(reason),
            }
        } else if !is_quiet {
            Self::Waiting(format!("has not settled: its last new request was to {}", progress.last_request))
        } else {
            Self::Settled
        }
    }
}

/// Whether all of the containers of `pod` are running, and so its agent is.
pub fn has_started(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running"
}

fn failure(pod: &Value) -> Option<ShadowStatus> {
    let status = &pod["status"];
    let of_pod = |reason: String| Some(ShadowStatus::Failed { reason, container: None });
    if pod.is_null() || !pod["metadata"]["deletionTimestamp"].is_null() {
        return of_pod("was deleted".to_owned());
    }
    if status["phase"] == "Failed" {
        return of_pod(format!("has failed: {}", status["message"].as_str().unwrap_or("its pod has ended")));
    }
    containers(status).find_map(|(is_init, container)| {
        let name = container["name"].as_str()?;
        let (state, earlier) = (&container["state"], &container["lastState"]["terminated"]);
        let ended =
            Some(&state["terminated"]).filter(|it| it.is_object() && !(is_init && it["exitCode"] == 0));
        let reason = match ended.or(Some(earlier).filter(|it| it.is_object())) {
            Some(end) => {
                let cause = match end["reason"].as_str() {
                    Some("OOMKilled") => ", out of memory".to_owned(),
                    // The program has not run, so its log is empty.
                    Some("StartError") => format!(": {}", end["message"].as_str().unwrap_or_default()),
                    _ => String::new(),
                };
                format!("crashed: container {name} exited with status {}{cause}", end["exitCode"])
            }
            None => {
                let reason = state["waiting"]["reason"].as_str().filter(|it| FATAL_WAITS.contains(it))?;
                let message = state["waiting"]["message"].as_str().unwrap_or_default();
                format!("cannot start container {name}: {reason}: {message}")
            }
        };
        Some(ShadowStatus::Failed { reason, container: Some(name.to_owned()) })
    })
}

/// The status of each container, with whether it is an init container.
fn containers(status: &Value) -> impl Iterator<Item = (bool, &Value)> {
    let of =
        move |list: &str, is_init| status[list].as_array().into_iter().flatten().map(move |it| (is_init, it));
    of("initContainerStatuses", true).chain(of("containerStatuses", false))
}

fn why_pending(pod: &Value) -> String {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    let unmet = |kind: &str| conditions.clone().find(|it| it["type"] == kind && it["status"] == "False");
    let condition = unmet("PodScheduled").or(unmet("Initialized"));
    let condition = condition.or_else(|| conditions.find(|it| it["type"] == "ContainersReady"));
    condition.and_then(|it| it["message"].as_str()).map(|message| format!(": {message}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use ctrlmesh_policy::lock::LockResource;
    use serde_json::json;

    use super::*;
    use crate::record::UsedLock;

    fn words(container: Value, edit: impl FnOnce(&mut ShadowProgress)) -> String {
        let init = json!({"name": "init", "state": {"terminated": {"exitCode": 0}}});
        let pod = json!({"status": {"phase": "Running", "initContainerStatuses": [init], "containerStatuses": [container]}});
        let mut progress =
            ShadowProgress { has_listed: true, quiet_seconds: 20.0, ..ShadowProgress::default() };
        edit(&mut progress);
        match ShadowStatus::of(&pod, Ok(&progress), Duration::from_secs(20)) {
            ShadowStatus::Settled => "settled".to_owned(),
            ShadowStatus::Waiting(why) => format!("waits: {why}"),
            ShadowStatus::Failed { reason, .. } => format!("fails: {reason}"),
        }
    }

    #[test]
    fn only_a_shadow_that_has_led_listed_and_gone_quiet_is_settled() {
        let lock = |is_held| {
            vec![UsedLock {
                resource: LockResource::Leases,
                namespace: "a".into(),
                name: "lock".into(),
                is_held,
            }]
        };
        let running = || json!({"name": "main", "state": {"running": {}}});
        assert_eq!(words(running(), |_| ()), "settled");
        assert_eq!(words(running(), |it| it.locks = lock(true)), "settled");
        assert!(words(running(), |it| it.locks = lock(false)).starts_with("waits: has never led"));
        assert!(words(running(), |it| it.has_listed = false).starts_with("waits: has never listed"));
        assert!(words(running(), |it| it.quiet_seconds = 19.0).starts_with("waits: has not settled"));
        assert!(words(running(), |it| it.is_incomplete = true).starts_with("fails: lost its recording"));
        assert_eq!(
            words(running(), |it| it.failed_lists = vec!["pods (503)".into()]),
            "waits: cannot list pods (503)"
        );
        assert_eq!(
            words(running(), |it| (it.has_listed, it.denied_reads) =
                (false, ["may not list pods".into()].into())),
            "fails: has never listed or watched anything: it may not list pods"
        );
    }

    #[test]
    fn a_crash_counts_also_once_the_container_runs_again_or_if_it_exits_cleanly() {
        let again =
            json!({"name": "main", "state": {"running": {}}, "lastState": {"terminated": {"exitCode": 2}}});
        assert_eq!(words(again, |_| ()), "fails: crashed: container main exited with status 2");
        let clean = json!({"name": "main", "state": {"terminated": {"exitCode": 0}}});
        assert_eq!(words(clean, |_| ()), "fails: crashed: container main exited with status 0");
        let no_image =
            json!({"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff", "message": "no v9"}}});
        assert_eq!(words(no_image, |_| ()), "fails: cannot start container main: ImagePullBackOff: no v9");
    }
}
