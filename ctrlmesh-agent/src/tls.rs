//! The TLS configuration that the operator's side and the server's side share.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use ctrlmesh_init::ServerCredentials;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, ResolvesServerCert, ServerSessionMemoryCache};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and builds anywhere")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub fn algorithms() -> WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

/// Reads a certificate chain and its key from PEM. No error quotes either.
pub fn identity(chain: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|it| !it.is_empty()).context("the certificate is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("the key is not PEM, or is encrypted")?;
    let identity = CertifiedKey::new(chain, provider().key_provider.load_private_key(key)?);
    // Any other failure is that of reading an X.509 v1 certificate, which the apiserver takes from a client.
    let is_mismatch =
        matches!(identity.keys_match(), Err(Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)));
    ensure!(!is_mismatch, "the key is not the certificate's");
    Ok(identity.into())
}

/// Ends TLS for HTTP/2 and HTTP/1.1. With no `clients`, none is asked for a certificate.
pub fn acceptor(
    certificate: Arc<dyn ResolvesServerCert>,
    clients: Option<Arc<dyn ClientCertVerifier>>,
) -> Result<TlsAcceptor> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients.unwrap_or_else(|| Arc::new(NoClientAuth)))
        .with_cert_resolver(certificate);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    // The default takes 30 KiB before the first connection.
    config.session_storage = ServerSessionMemoryCache::new(14);
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// A resolver that serves a certificate which the agent has issued itself.
pub fn self_issued(credentials: &ServerCredentials) -> Result<Arc<SingleCertAndKey>> {
    Ok(Arc::new(identity(credentials.certificate.as_bytes(), credentials.key.as_bytes())?.into()))
}

/// The certificates in `pem`, of which there must be one.
pub fn roots(pem: &[u8]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    ensure!(!roots.is_empty(), "holds no certificate");
    Ok(roots)
}

/// The authorities that Mozilla trusts, as of this build.
pub fn public_roots() -> &'static RootCertStore {
    static ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned());
        roots
    });
    &ROOTS
}

/// SHA-256, in hexadecimal.
pub fn fingerprint(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Takes the one server whose certificate has this [`fingerprint`]. With none, it takes any: that is for a server
/// in the agent's own pod.
#[derive(Debug)]
pub struct PinnedCertificate(pub Option<String>);

impl ServerCertVerifier for PinnedCertificate {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match &self.0 {
            Some(pinned) if *pinned != fingerprint(certificate) => {
                Err(CertificateError::UnknownIssuer.into())
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}
