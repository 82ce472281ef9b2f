//! What changes as requests come: the levels of the buckets, and which breakers are open.
//!
//! [`Ledger`] has a `rule_state` for each rule in each cluster. That holds a `bucket_breaker` around a `token_bucket`,
//! and for a `perObject` rule an `object_table` of more. `charge` takes tokens, and `reserve_and_refund` does so for
//! writes whose outcome matters. `file` keeps the state across restarts, and `sharing` passes it to other pods.

mod backlog;
mod breaker_states;
mod bucket_breaker;
mod charge;
mod file;
mod object_history;
mod object_table;
mod reserve_and_refund;
mod rule_refusal;
mod rule_state;
mod sharing;
mod snapshot;
mod token_bucket;

pub use breaker_states::Ledger;
pub use charge::Verdict;
pub use file::{Boot, Layout, Record, StateFileError};
pub use object_history::{History, REMEMBERED_OBJECTS};
pub use reserve_and_refund::{Attempt, Fate, FinalCharge, Step};
pub use rule_refusal::{Cause, Trip};
pub use sharing::{LevelReport, RuleState};
pub use snapshot::{ObjectSnapshot, RuleSnapshot};
