//! Lists and watches one collection.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ctrlmesh_policy::cache::ResourceChange;
use ctrlmesh_wire::request::escape;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::client::{Backoff, KubeClient, MAX_BYTES};

/// When the apiserver is to end a watch. One that lasts much longer has been cut off unnoticed.
const WATCH_LENGTH: Duration = Duration::from_secs(300);
const OVERDUE: Duration = Duration::from_secs(30);
/// This many of the largest objects still fit in one reply.
const PAGE_SIZE: usize = 20;
/// Watches that end at once must not be restarted in a tight loop.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct ResourceListReply {
    metadata: Value,
    items: Vec<Value>,
}

#[derive(Deserialize)]
struct WatchEvent {
    #[serde(rename = "type")]
    kind: String,
    object: Value,
}

/// Tells `take` of each change to `list`, a path with perhaps a query, until it is dropped.
pub async fn follow(client: &KubeClient, resource: &str, list: &str, mut take: impl FnMut(ResourceChange)) {
    let mut retry = Backoff::new(format!("watch {resource}"));
    loop {
        let Err(error) = list_and_watch(client, list, &mut take, &mut retry).await;
        retry.failed(&error).await;
    }
}

/// After any failure there is a new list. Lists of one namespace's policy or one node's pods are small, and always right.
async fn list_and_watch(
    client: &KubeClient,
    list: &str,
    take: &mut impl FnMut(ResourceChange),
    retry: &mut Backoff,
) -> Result<std::convert::Infallible> {
    let separator = if list.contains('?') { '&' } else { '?' };
    let (mut items, mut token) = (Vec::new(), String::new());
    let mut version = loop {
        let page: ResourceListReply =
            client.fetch(&format!("{list}{separator}limit={PAGE_SIZE}&continue={token}"), None).await?;
        items.extend(page.items);
        token = escape(page.metadata["continue"].as_str().unwrap_or_default());
        if token.is_empty() {
            break version_of(&page.metadata)?;
        }
    };
    take(ResourceChange::Listed(items));
    loop {
        let started = Instant::now();
        let options =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={}", WATCH_LENGTH.as_secs());
        let mut body =
            client.open(&format!("{list}{separator}{options}&resourceVersion={version}"), None).await?;
        let mut pending = Vec::new();
        let deadline = started + WATCH_LENGTH + OVERDUE;
        while let Some(frame) =
            timeout_at(deadline, body.frame()).await.context("the watch has gone silent")?
        {
            let data = frame.map_err(|error| anyhow!(error))?.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|&byte| byte == b'\n') {
                pending.extend_from_slice(piece);
                ensure!(pending.len() <= MAX_BYTES, "an event is too large");
                if piece.ends_with(b"\n") {
                    version = take_event(take, serde_json::from_slice(&std::mem::take(&mut pending))?)?;
                    retry.succeeded();
                }
            }
        }
        retry.succeeded();
        sleep_until(started + MIN_INTERVAL).await;
    }
}

/// Returns the version to go on from.
fn take_event(
    take: &mut impl FnMut(ResourceChange),
    WatchEvent { kind, object }: WatchEvent,
) -> Result<String> {
    let version = version_of(&object["metadata"]);
    match kind.as_str() {
        "ADDED" | "MODIFIED" => take(ResourceChange::Applied(object)),
        "DELETED" => take(ResourceChange::Deleted(object)),
        "BOOKMARK" => {}
        _ => bail!("the watch has ended: {}", object["message"].as_str().unwrap_or(&kind)),
    }
    version
}

fn version_of(metadata: &Value) -> Result<String> {
    metadata["resourceVersion"].as_str().map(escape).context("the reply has no resourceVersion")
}
