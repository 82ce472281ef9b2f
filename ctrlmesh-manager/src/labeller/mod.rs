//! Keeps the labels that `filter: Labels` needs on users' objects. Only the leader runs it.
//!
//! [`run`] keeps the labelling webhooks, which label what is written, and a [`sweep`] labels what already exists.
//! The decisions are in [`ctrlmesh_control::label`]. The stored state is read again between any two pages, so an
//! edit to a ShardingConfig never waits for a long backfill.

mod options;
mod run;
mod sweep;
#[cfg(test)]
mod tests;

pub use self::options::LabellerOptions;
pub use self::run::Labeller;
