//! Passes breaker state between pods, so that neither a new pod nor another replica gets around a limit.
//!
//! Each agent reports its state in its Lease, the manager merges the reports into the CircuitBreaker's status, and the
//! other agents read that.

mod bucket_levels;
mod open_breakers;

pub use bucket_levels::BucketLevelReport;
pub use open_breakers::RuleReport;
