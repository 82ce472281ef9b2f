//! The type of the times that breakers are given. They never read a clock themselves.

use std::time::Duration;

/// A point in time, as the duration since the Unix epoch.
pub type EpochTime = Duration;
