//! `filter: Labels`: the labels that the manager keeps on users' objects, so that the apiserver can filter.
//!
//! They are a function of the namespace's name alone, so no change of shards touches them. A missing label is
//! harmless, since agents exclude other shards' values with `notin`. Only a wrong one could hide an object from its owner. So
//! agents rely on a resource's labels only once the [`LabellingState`] has verified every object's labels, and from then on the
//! `webhooks` let no wrong one in.

mod goal;
mod progress;
mod state;
#[cfg(test)]
mod tests;
mod webhooks;

pub use goal::DesiredLabelState;
pub(crate) use progress::status_of;
pub use progress::{LabellingProgress, LabellingProgressByResource};
pub use state::{CONFIGURATION, LabellingPass, LabellingStage, LabellingState};
pub use webhooks::{LABEL_PATH, UNLABEL_PATH, admit};
