//! Reads and edits single fields of a whole request or reply body, in any encoding, and leaves the other bytes as they
//! are.
//!
//! For a list or a watch that is still arriving, see [`crate::filter`].

mod continue_token;
mod document;
pub mod dry_run;
mod keys;
pub mod metadata;
mod name;
#[cfg(test)]
mod tests;

pub use continue_token::continue_token;
pub use document::{BodyError, MAX_BYTES};
pub use keys::{ObjectKeys, keys};
pub use name::{candidates_lease, name, rename, rename_candidates_lease};
