//! The values of the `outcome` label, in metrics and the access log, for requests that the agent did not refuse.

/// The `outcome` of a request that the apiserver answered, whatever it said.
pub const FORWARDED: &str = "forwarded";
/// The `outcome` of a write that `writes: DryRun` turned into a dry run.
pub const DRY_RUN: &str = "dry_run";
/// The `outcome` of a request whose caller hung up before the answer.
pub const CANCELLED: &str = "cancelled";
