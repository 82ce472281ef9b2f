//! A pod's bucket levels and breaker states, with the clock, the files and the log that they need.

mod clock;
mod file;
mod journal;
mod lease_sync;
mod levels;
mod log;
mod store;
mod turns;

pub use self::store::{Breakers, Reservation};
pub use self::turns::Turn;
