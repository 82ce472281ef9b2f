//! What came of a plan's shadows.

use crate::record::ShadowRecording;

/// What came of one shadow.
#[derive(Clone, Debug, Default)]
pub struct ShadowOutcome {
    /// The name of its pod.
    pub pod: String,
    /// The shard that it held.
    pub shard: Option<String>,
    /// What it has done. It is empty if the agent could not be read.
    pub recording: ShadowRecording,
    /// Why it has not settled. The text follows "it".
    pub failure: Option<String>,
    /// The end of its log, if it has not settled.
    pub log: String,
}

/// The shadows of one plan.
#[derive(Clone, Debug, Default)]
pub struct ShadowOutcomes {
    /// Those of today's operator.
    pub control: Vec<ShadowOutcome>,
    /// Those of the changed operator.
    pub candidate: Vec<ShadowOutcome>,
    /// A later run of today's operator, if [`Self::needs_second_control`] has called for one. What differs between
    /// the two runs is random, or depends on the time.
    pub second_control: Vec<ShadowOutcome>,
}
