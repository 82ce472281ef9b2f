//! Lists and watches one kind in the pod's namespace.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ctrlmesh_api::policy::{Change, Kind};
use ctrlmesh_api::request::escape;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Link;
use super::client::{MAX_BYTES, Retry};

/// When the apiserver is to end a watch. One that lasts much longer has been cut off unnoticed.
const WATCH_LENGTH: Duration = Duration::from_secs(300);
const OVERDUE: Duration = Duration::from_secs(30);
/// Watches that end at once must not be restarted in a tight loop.
const LEAST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct List {
    metadata: Value,
    items: Vec<Value>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    object: Value,
}

pub async fn follow<R: Kind>(link: Arc<Link>) {
    let mut retry = Retry::new(format!("watch {}", R::plural(&())));
    loop {
        let Err(error) = list_and_watch::<R>(&link, &mut retry).await;
        retry.failed(&error).await;
    }
}

/// After any failure there is a new list. Lists of one namespace's policy are small, and always right.
async fn list_and_watch<R: Kind>(link: &Link, retry: &mut Retry) -> Result<std::convert::Infallible> {
    let path = R::url_path(&(), Some(&link.namespace));
    let List { metadata, items } = link.client.fetch(&path, None).await?;
    let mut version = version_of(&metadata)?;
    link.take_change::<R>(Change::Listed(items));
    loop {
        let started = Instant::now();
        let options =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={}", WATCH_LENGTH.as_secs());
        let mut body = link.client.open(&format!("{path}?{options}&resourceVersion={version}"), None).await?;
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
                    version = take_event::<R>(link, serde_json::from_slice(&std::mem::take(&mut pending))?)?;
                    retry.succeeded();
                }
            }
        }
        retry.succeeded();
        sleep_until(started + LEAST_INTERVAL).await;
    }
}

/// Returns the version to go on from.
fn take_event<R: Kind>(link: &Link, Event { kind, object }: Event) -> Result<String> {
    let version = version_of(&object["metadata"]);
    match kind.as_str() {
        "ADDED" | "MODIFIED" => link.take_change::<R>(Change::Applied(object)),
        "DELETED" => link.take_change::<R>(Change::Deleted(object)),
        "BOOKMARK" => {}
        _ => bail!("the watch has ended: {}", object["message"].as_str().unwrap_or(&kind)),
    }
    version
}

fn version_of(metadata: &Value) -> Result<String> {
    metadata["resourceVersion"].as_str().map(escape).context("the reply has no resourceVersion")
}
