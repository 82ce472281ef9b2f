//! Proposes a policy for an operator from what one shadow has done, and refines it by plans.
//!
//! `evidence` picks the resources to divide, `search` backs off what a plan shows to make a difference, and
//! `manifest` writes the result.

mod evidence;
mod manifest;
mod search;
#[cfg(test)]
mod tests;

pub use evidence::{Division, ResourceDecision, ResourceEvidence};
pub use manifest::PolicyProposal;
pub use search::{DivisionSearch, SearchStep};
