//! The ports that have a fixed meaning in a meshed pod.

/// Where redirected connections arrive, on `127.0.0.1` and `::1`.
pub const PROXY_PORT: u16 = 5443;

/// Where the agent serves `/readyz`, `/healthz` and `/metrics`.
pub const ADMIN_PORT: u16 = 5441;

/// Where the agent takes webhook calls under iptables. Under eBPF it has the operator's port, and the operator this.
pub const WEBHOOK_PORT: u16 = 5445;

/// Where connections to other clusters and outside services arrive, on `127.0.0.1` and `::1`.
pub const EGRESS_PORT: u16 = 15002;

/// The one outbound port that a shadow may use freely.
pub const DNS_PORT: u16 = 53;
