//! A pod's bucket levels and breaker states, with the clock, the files and the log that they need.

mod clock;
mod file;
mod history_file;
mod lease_sync;
mod levels;
mod log;
mod store;
mod workload_locks;

pub use self::log::LoggedRequest;
pub use self::store::{BreakerStore, TokenReservation};
pub use self::workload_locks::WorkloadLock;
