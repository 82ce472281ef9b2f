//! Moves bytes: sends a call that the stages have admitted, and passes its reply on, whole, filtered or as a tunnel.

mod context;
pub mod filter;
mod filtered_body;
pub mod forward;
pub mod gather;
pub mod respond;
mod spool;
pub mod tunnel;
mod watch;

pub use self::context::Relay;
