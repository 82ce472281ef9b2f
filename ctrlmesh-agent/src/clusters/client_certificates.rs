//! The client certificates that the operator holds for one server.
//!
//! A certificate cannot pass through a proxy. So the agent presents it with the same key, and only for a caller that
//! has proved to have that key. An operator may go on with one long after a rotation, so earlier ones are kept.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use crate::state::StateDir;
use crate::tls;

/// How many certificates are kept besides those of the present kubeconfigs.
const MAX_EARLIER_CERTIFICATES: usize = 8;

/// A certificate chain and its key.
pub type PemIdentity = [String; 2];

#[derive(Debug)]
pub struct ClientCertificates {
    state: StateDir,
    file: String,
    /// The certificates with their keys, the most recently read or used first.
    keys: Mutex<Vec<(PemIdentity, Arc<CertifiedKey>)>>,
}

impl ClientCertificates {
    /// Reads the certificates that an earlier process left in `file`. If that is damaged, a caller that shows one is refused.
    pub fn open(state: StateDir, file: String) -> Result<Self> {
        let stored: Vec<PemIdentity> =
            state.read(&file)?.and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
        let keys = Mutex::new(stored.into_iter().filter_map(|pem| read(pem).ok()).collect());
        Ok(Self { state, file, keys })
    }

    /// Adds the certificates of the present kubeconfigs.
    pub fn adopt(&self, present: Vec<PemIdentity>) -> Result<()> {
        let mut keys = self.keys.lock();
        let (count, has_new) = (present.len(), present.iter().any(|pem| keys.iter().all(|it| it.0 != *pem)));
        let mut all = present.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        if !has_new {
            return Ok(());
        }
        let earlier: Vec<_> =
            keys.drain(..).filter(|old| all.iter().all(|new| new.1.cert != old.1.cert)).collect();
        all.extend(earlier);
        all.truncate(count + MAX_EARLIER_CERTIFICATES);
        *keys = all;
        self.state.write(&self.file, &serde_json::to_vec(&Vec::from_iter(keys.iter().map(|(pem, _)| pem)))?)
    }

    /// The key of `certificate`, if it is known.
    pub fn find(&self, certificate: &CertificateDer<'_>) -> Option<Arc<CertifiedKey>> {
        let mut keys = self.keys.lock();
        let position = keys.iter().position(|(_, key)| key.cert.first() == Some(certificate))?;
        keys.get_mut(..=position)?.rotate_right(1);
        keys.first().map(|(_, key)| key.clone())
    }
}

fn read(pem: PemIdentity) -> Result<(PemIdentity, Arc<CertifiedKey>)> {
    let [chain, key] = &pem;
    tls::identity(chain.as_bytes(), key.as_bytes()).map(|identity| (pem.clone(), identity))
}

/// Takes any caller that has the key of its certificate, or shows none. Who signed it is for the server to judge.
impl ClientCertVerifier for ClientCertificates {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &tls::algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // By the key where that is known, since rustls cannot read the X.509 v1 certificates that openssl used to make.
        match self.find(certificate).as_ref().and_then(|it| it.key.public_key()) {
            Some(key) => verify_tls13_signature_with_raw_key(message, &key, signature, &tls::algorithms()),
            None => verify_tls13_signature(message, certificate, signature, &tls::algorithms()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        tls::algorithms().supported_schemes()
    }
}
