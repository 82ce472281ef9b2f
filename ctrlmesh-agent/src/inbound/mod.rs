//! The operator's side: accepts redirected connections, ends their TLS, and speaks HTTP/2 or HTTP/1.1.

mod accept;
mod batch;
mod connection;
mod limiter;
pub mod listen;
mod meter;

pub use self::accept::accept;
pub use self::connection::{AcceptedConnection, RequestHandler};
pub use self::limiter::ConnectionLimiter;
