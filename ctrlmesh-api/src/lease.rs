//! How often an agent renews its Lease, and how long a renewal lasts.

use std::time::Duration;

/// How long after its last renewal an agent counts as running.
pub const LEASE_DURATION: Duration = Duration::from_secs(40);

/// How often an agent renews its Lease.
pub const RENEW_INTERVAL: Duration = Duration::from_secs(10);
