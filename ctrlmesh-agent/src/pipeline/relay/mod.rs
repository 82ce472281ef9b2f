//! Moves bytes: sends a call that the stages have admitted, and passes its reply on, whole, filtered or as a tunnel.

pub mod coalesce;
mod context;
pub mod filter;
mod filtered_body;
pub mod forward;
pub mod respond;
mod spool;
pub mod tunnel;
mod watch;

pub use self::context::RelayContext;
