//! The cryptography that both legs use.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and builds anywhere")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
