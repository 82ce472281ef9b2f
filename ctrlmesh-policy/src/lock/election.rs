//! Which pods compete for a leader lock.

/// Which pods compete for a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ElectionScope {
    /// All of the operator's pods compete, so the lock keeps its name.
    Unsharded,
    /// The pods of this shard compete.
    Shard(String),
    /// The shadows of one shard, or the unsharded ones, compete. The string is the suffix of their locks.
    Shadow(String),
}

impl ElectionScope {
    /// What follows the `---` in the names of the locks. `None` if they are not renamed.
    pub fn suffix(&self) -> Option<&str> {
        match self {
            Self::Unsharded => None,
            Self::Shard(suffix) | Self::Shadow(suffix) => Some(suffix),
        }
    }
}
