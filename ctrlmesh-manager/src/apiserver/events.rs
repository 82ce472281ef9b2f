//! Records Kubernetes Events.

use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder};
use tracing::warn;

use super::error::concise_error;
use super::writer::{FIELD_MANAGER, NamespacedObject};

/// The apiserver rejects an Event whose note has more bytes.
const MAX_NOTE_BYTES: usize = 1024;

/// Records an Event on `regarding`. A failure is only logged, because the write that it reports has been made.
pub async fn record_event(
    client: &Client,
    regarding: &impl NamespacedObject,
    type_: EventType,
    reason: &str,
    mut note: String,
) {
    note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
    let event = Event {
        type_,
        reason: reason.to_owned(),
        note: Some(note),
        action: "Reconcile".to_owned(),
        secondary: None,
    };
    // A recorder that lived on would count this as a repeat of the last Event, and drop its note.
    let recorder = Recorder::new(client.clone(), FIELD_MANAGER.into());
    if let Err(error) = recorder.publish(&event, &regarding.object_ref(&())).await {
        warn!(error = %concise_error(error), reason, note = event.note, "cannot record an Event");
    }
}
