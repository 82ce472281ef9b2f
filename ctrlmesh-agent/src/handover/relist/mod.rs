//! Makes the operator's informers relist after a `Live` handover, and keeps it from writing to the objects that it
//! has gained until they have.
//!
//! Until a pod has had such a handover, all that happens here is that each watch is registered, so that it can be ended.

mod request;
mod state;
#[cfg(test)]
mod tests;
mod watch;

pub use self::request::RelistCheck;
pub use self::state::RelistState;
pub use self::watch::RegisteredWatch;
