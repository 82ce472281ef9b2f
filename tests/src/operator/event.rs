//! The lines that client programs print.

use std::collections::BTreeMap;

use serde::Deserialize;

/// One thing that a client program saw.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientEvent {
    /// What happened.
    #[serde(rename = "event")]
    pub kind: ClientEventKind,
    /// The ConfigMap as `namespace/name`; for [`ClientEventKind::Leader`], the pod.
    #[serde(default)]
    pub object: String,
    /// The HTTP status of a read or a write; 0 if there was no answer.
    #[serde(default)]
    pub status: u16,
    /// The `Content-Type` of a read's answer.
    #[serde(default)]
    pub content_type: String,
    /// Why a write failed.
    #[serde(default)]
    pub message: String,
    /// The ConfigMap's `resourceVersion`, under `--contents` or `--churn`.
    #[serde(default)]
    pub version: u64,
    /// The ConfigMap's `data`, under the same flags.
    #[serde(default)]
    pub data: BTreeMap<String, String>,
    /// Which write of `--churn` it is about.
    #[serde(default)]
    pub write: String,
}

/// What an [`ClientEvent`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClientEventKind {
    /// An object entered the cache.
    Add,
    /// An object in the cache changed.
    Update,
    /// An object left the cache.
    Delete,
    /// Every object of the first list has been reported.
    Synced,
    /// This pod won the lock.
    Leading,
    /// This pod lost the lock against its will.
    Lost,
    /// The lock has a new holder, perhaps this pod.
    Leader,
    /// A request for the first page of a list was answered.
    List,
    /// A request for a later page was answered.
    Page,
    /// A watch with `sendInitialEvents` was answered.
    StreamingList,
    /// Any other watch was answered.
    Watch,
    /// A write succeeded.
    Wrote,
    /// A write failed.
    WriteFailed,
    /// A delete is about to be sent.
    Deleting,
    /// The object was in the cache when the program stopped.
    Cached,
}
