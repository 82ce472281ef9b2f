//! What changes as requests come: the levels of the buckets, and which breakers are open.
//!
//! [`BreakerStates`] has a `rule_state` for each rule in each cluster. That holds a `bucket_breaker` around a `token_bucket`,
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

pub use breaker_states::BreakerStates;
pub use charge::ChargeResult;
pub use file::{MachineBoot, StateFileError, StateFileLayout, StateFileRecord};
pub use object_history::{ObjectHistory, REMEMBERED_OBJECTS};
pub use reserve_and_refund::{FinalCharge, ReserveAttempt, ReserveStep, WriteOutcome};
pub use rule_refusal::{RuleRefusal, RuleRefusalCause};
pub use sharing::{BucketLevelReport, RuleReport};
pub use snapshot::{ObjectSnapshot, RuleSnapshot};
