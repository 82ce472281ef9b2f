//! Trust for the TLS that the agent opens: the CA that the operator takes it for, and those that verify the real hosts.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ctrlmesh_pod::intercept::{BUNDLE_DIR, BUNDLE_FILE};
use parking_lot::{Mutex, MutexGuard};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tracing::error;

use crate::file_poller::FilePoller;
use crate::pod::Pod;
use crate::tls;
use crate::volume_copies::CopyDirectory;

/// In the state directory: the credentials for the inspected hosts.
const FILE: &str = "egress.json";

pub struct EgressTrust {
    /// Ends the TLS of inspected hosts, with its CA as PEM. `None` if no host is inspected.
    inspection: Option<(TlsAcceptor, String)>,
    /// The CAs that verify real hosts. `None` until they are needed: they take memory, and most pods never open TLS.
    roots: Mutex<Option<Arc<RootCertStore>>>,
}

impl EgressTrust {
    /// Puts the operator's bundle in place, and adds to `tasks` what keeps it up to date.
    pub fn start(pod: &Arc<Pod>, tasks: &mut JoinSet<()>) -> Result<Arc<Self>> {
        let intercepts = &pod.installation.intercepts;
        let mut trust = Self { inspection: None, roots: Mutex::default() };
        if !intercepts.inspected.is_empty() {
            let credentials =
                pod.state.credentials(FILE, "egress", intercepts.inspected.iter().map(String::as_str))?;
            trust.inspection =
                Some((tls::acceptor(tls::self_issued(&credentials)?, None)?, credentials.authority));
        }
        let (trust, mut poller) = (Arc::new(trust), FilePoller::default());
        trust.reload(pod, &mut poller)?;
        if intercepts.egress_ca.is_some() {
            let (trust, pod) = (trust.clone(), pod.clone());
            tasks.spawn(async move {
                loop {
                    poller.changed().await;
                    if let Err(error) = trust.reload(&pod, &mut poller) {
                        error!(
                            error = format!("{error:#}"),
                            "outside hosts are still verified by the earlier authorities"
                        );
                    }
                }
            });
        }
        Ok(trust)
    }

    /// Ends the TLS of an inspected host.
    pub fn inspection(&self) -> Option<&TlsAcceptor> {
        self.inspection.as_ref().map(|(tls, _)| tls)
    }

    /// The CAs that verify a real host.
    pub fn roots(&self) -> Arc<RootCertStore> {
        self.lock().get_or_insert_with(|| tls::public_roots().clone().into()).clone()
    }

    fn reload(&self, pod: &Pod, poller: &mut FilePoller) -> Result<()> {
        let mut private = Vec::new();
        if let Some(at) = &pod.installation.intercepts.egress_ca {
            let pem = poller.read(&pod.volumes, at)?;
            let mut roots = tls::roots(&pem).map_err(|error| anyhow!("{at} {error}"))?;
            roots.extend(tls::public_roots().roots.iter().cloned());
            *self.lock() = Some(roots.into());
            // Only its certificates: every container gets the bundle, and the file may hold a key too.
            private.extend(CertificateDer::pem_slice_iter(&pem).flatten());
        }
        let Some((_, authority)) = &self.inspection else { return Ok(()) };
        // Most clients take the bundle in place of their own, so it must have the public authorities too.
        let others = private.iter().chain(webpki_root_certs::TLS_SERVER_ROOT_CERTS).map(pem);
        let bundle: String = [authority.clone()].into_iter().chain(others).collect();
        CopyDirectory::open(&pod.volumes, BUNDLE_DIR)?
            .write(BUNDLE_FILE, bundle.as_bytes())
            .context("cannot write the operator's CA bundle")
    }

    fn lock(&self) -> MutexGuard<'_, Option<Arc<RootCertStore>>> {
        self.roots.lock()
    }
}

fn pem(certificate: &CertificateDer<'_>) -> String {
    let lines: String = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
