//! A certificate authority: a cluster's, an outside host's or a webhook's.

use std::sync::Arc;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::sandbox::unique;

/// A self-signed CA.
pub struct TestAuthority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub struct CertificateAndKey {
    /// The certificate.
    pub certificate: String,
    /// The key.
    pub key: String,
}

impl TestAuthority {
    /// Generates a CA with a new key.
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, unique("test-ca"));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    /// The CA's certificate, as PEM.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A serving certificate for DNS names and addresses.
    pub fn server(&self, names: impl IntoIterator<Item = impl ToString>) -> Result<CertificateAndKey> {
        let mut params = CertificateParams::new(Vec::from_iter(names.into_iter().map(|it| it.to_string())))?;
        params.distinguished_name.push(DnType::CommonName, "server");
        self.sign(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// A client certificate for an administrator called `user`.
    pub fn client(&self, user: &str) -> Result<CertificateAndKey> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, user);
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<CertificateAndKey> {
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(CertificateAndKey {
            certificate: params.signed_by(&key, &self.0)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

impl CertificateAndKey {
    /// The certificate and key as the files of a `kubernetes.io/tls` Secret.
    pub fn files(&self) -> [(&str, &str); 2] {
        [("tls.crt", &self.certificate), ("tls.key", &self.key)]
    }

    /// TLS for a server that offers HTTP/2 and HTTP/1.1.
    pub fn server_tls(&self) -> Result<ServerConfig> {
        let (chain, key) = self.der()?;
        let mut config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }

    pub(crate) fn der(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes())?;
        Ok((vec![certificate], PrivateKeyDer::from_pem_slice(self.key.as_bytes())?))
    }
}

/// The TLS algorithms of every client and server in the tests.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which a test network can do without")]
pub(crate) fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // Go's first choice.
    provider.cipher_suites.sort_by_key(|it| it.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider.into()
}
