//! Tests of a policy file that is edited, broken or emptied.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use tokio::time::timeout;

use super::FileSource;
use crate::file_poller::POLL_INTERVAL;
use crate::testing::TestPod;
use crate::testing::policies::{limit, writes};

const BROKEN: &str = "kind: [";

fn write(pod: &TestPod, name: &str, content: &str) -> PathBuf {
    let path = pod.pod.state.path().join(name);
    fs::write(&path, content).unwrap();
    path
}

fn start<'a>(pod: &'a TestPod, policy: &str) -> Result<FileSource<'a>> {
    let (policy, labels) = (write(pod, "policy.yaml", policy), write(pod, "labels", "app=\"operator\""));
    FileSource::start(&pod.pod.policy, &pod.pod.state, Some(policy), labels)
}

/// Starts with the CircuitBreaker `switch`, and follows the file through each of `edits`.
async fn after(edits: &[&str]) -> TestPod {
    let pod = TestPod::without_policy().await;
    let mut following = Box::pin(start(&pod, &writes("Paused")).unwrap().follow());
    for edit in edits {
        write(&pod, "policy.yaml", edit);
        timeout(POLL_INTERVAL * 5, &mut following).await.unwrap_err();
    }
    drop(following);
    pod
}

/// The names of the CircuitBreakers in force.
fn breakers(pod: &TestPod) -> Vec<String> {
    pod.pod.policy.resources().breakers.iter().filter_map(|it| it.metadata.name.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn an_edit_is_applied() {
    assert_eq!(breakers(&after(&[&limit(1, "delete", "pods")]).await), ["careful"]);
}

#[tokio::test(start_paused = true)]
async fn a_broken_edit_is_counted_once_and_the_last_good_policy_stays() {
    let pod = after(&[BROKEN]).await;
    let health = pod.pod.policy.health();
    assert_eq!(breakers(&pod), ["switch"]);
    assert_eq!((health.is_rejected, health.rejections), (true, 1));
}

#[tokio::test(start_paused = true)]
async fn a_broken_file_is_still_followed() {
    let pod = after(&[BROKEN, &limit(1, "delete", "pods")]).await;
    assert_eq!(breakers(&pod), ["careful"]);
    assert!(!pod.pod.policy.health().is_rejected);
}

#[tokio::test(start_paused = true)]
async fn an_emptied_file_lifts_nothing_but_a_comment_lifts_all() {
    assert_eq!(breakers(&after(&[""]).await), ["switch"]);
    assert_eq!(breakers(&after(&["# nothing"]).await), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_with_a_broken_file_uses_the_last_good_policy() {
    let pod = after(&[&limit(1, "delete", "pods")]).await.restart();
    start(&pod, BROKEN).unwrap();
    assert_eq!(breakers(&pod), ["careful"]);
}

#[tokio::test]
async fn a_first_start_with_a_broken_file_fails() {
    let pod = TestPod::without_policy().await;
    let error = start(&pod, BROKEN).err().unwrap().to_string();
    assert!(error.contains("policy.yaml"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn the_labels_file_is_followed() {
    let pod = TestPod::without_policy().await;
    let source = start(&pod, "").unwrap();
    write(&pod, "labels", "app=\"next\"");
    timeout(POLL_INTERVAL * 5, source.follow()).await.unwrap_err();
    assert_eq!(pod.pod.policy.pod().labels["app"], "next");
}
