//! Follows the ConfigMaps of every namespace with a kube-rs watcher and the stock in-cluster configuration.
//! `tests/clients/README.md` lists the events that it prints.

use std::collections::HashSet;
use std::pin::pin;

use anyhow::Result;
use clap::Parser;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::json;

#[derive(Parser)]
struct Options {
    /// Start with a streaming list
    #[arg(long)]
    streaming_lists: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let config = if Options::parse().streaming_lists {
        watcher::Config::default().streaming_lists()
    } else {
        // Small pages, so that some hold nothing of this shard.
        watcher::Config::default().page_size(5)
    };
    let config_maps = Api::<ConfigMap>::all(Client::try_from(Config::incluster()?)?);
    let mut events = pin!(watcher(config_maps, config));
    // A watcher does not tell an addition from an update.
    let mut known = HashSet::new();
    while let Some(event) = events.next().await {
        let event = match event {
            // The watcher lists again by itself.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
            event => event?,
        };
        let (change, object) = match &event {
            Event::Init => continue,
            Event::InitDone => ("synced", String::new()),
            Event::InitApply(object) | Event::Apply(object) => {
                (if known.insert(object.uid()) { "add" } else { "update" }, key(object))
            }
            Event::Delete(object) => ("delete", key(object)),
        };
        println!("{}", json!({ "event": change, "object": object }));
    }
    Ok(())
}

fn key(object: &ConfigMap) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}
