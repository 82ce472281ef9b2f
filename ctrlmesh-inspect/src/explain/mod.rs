//! `ctrlmesh explain`: says what a policy would do with one request.
//!
//! The answers come from the same compiled shards and breaker rules that the agent uses.

mod by_object;
mod outbound;
mod pod_groups;
mod question;
mod request;
mod result;
#[cfg(test)]
mod tests;
mod write;

pub use outbound::{OutboundCallToExplain, explain_outbound};
pub use question::RequestToExplain;
pub use request::explain;
pub use result::{ExplainResult, PodGroupExplanation, ShardExplanation, ShardVisibility, WriteVerdict};
