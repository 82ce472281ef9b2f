//! Serves the admission webhooks. Every replica does so, whether or not it is the leader.
//!
//! [`server`] accepts TLS connections, with the certificate that [`certificate`] keeps current and [`rotation`]
//! renews. [`router`] parses each AdmissionReview and picks the handler by path. Only the [`injector`], with
//! [`revision`], needs to read from the apiserver. The other handlers are in [`ctrlmesh_control`].

mod certificate;
mod injector;
mod revision;
mod rotation;
mod router;
mod server;
#[cfg(test)]
mod tests;

pub use self::rotation::MAX_RENEWAL_PERIOD;
pub use self::server::{WebhookServerConfig, start};
