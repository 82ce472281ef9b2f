//! The manager's side of a handover: which orders each pod gets next, and which pods must be replaced.

mod atlas;
mod board;
mod orders;
mod party;
mod progress;

pub use atlas::Atlas;
pub use board::Board;
#[cfg(test)]
pub(crate) use board::Course;
pub use party::{Party, Target};
pub use progress::followers_first;
