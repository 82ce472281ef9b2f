//! The certificates of the webhook port: the operator's for its callers, and the agent's own for its peers.

use std::sync::Arc;

use anyhow::Context;
use ctrlmesh_init::InterceptVolumes;
use ctrlmesh_pod::volume_path::VolumePath;
use ctrlmesh_policy::webhook::PEER_NAME;
use parking_lot::{Mutex, MutexGuard};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::file_poller::FilePoller;
use crate::pod::Pod;
use crate::tls;

#[derive(Debug)]
pub struct WebhookCertificates {
    /// The agent's certificate lasts as long as the pod, so a hop does not depend on when each pod hears of a rotation.
    agent: Arc<CertifiedKey>,
    /// The operator's last good certificate. Some operators write theirs only once they run.
    operator: Mutex<Option<Arc<CertifiedKey>>>,
}

impl WebhookCertificates {
    /// Adds to `tasks` what follows the operator's, which is in `dir`.
    pub fn follow(pod: &Pod, dir: VolumePath, tasks: &mut JoinSet<()>) -> Arc<Self> {
        let this = Arc::new(Self { agent: pod.certificate.clone(), operator: Mutex::default() });
        let (follower, volumes, mut poller) = (this.clone(), pod.volumes.clone(), FilePoller::default());
        this.reload(&volumes, &dir, &mut poller);
        tasks.spawn(async move {
            loop {
                poller.changed().await;
                follower.reload(&volumes, &dir, &mut poller);
            }
        });
        this
    }

    fn reload(&self, volumes: &InterceptVolumes, dir: &VolumePath, poller: &mut FilePoller) {
        let [chain, key] = ["tls.crt", "tls.key"].map(|name| poller.read(volumes, &dir.join(name)));
        match chain.and_then(|chain| tls::identity(&chain, &key?).with_context(|| format!("in {dir}"))) {
            Ok(identity) => {
                *self.operator() = Some(identity);
                info!("serving the operator's webhook certificate");
            }
            Err(error) => {
                let meanwhile =
                    if self.operator().is_some() { "the earlier one is served" } else { "calls fail" };
                warn!(
                    error = format!("{error:#}"),
                    "the webhook's certificate is unusable; until that changes, {meanwhile}"
                );
            }
        }
    }

    fn operator(&self) -> MutexGuard<'_, Option<Arc<CertifiedKey>>> {
        self.operator.lock()
    }
}

impl ResolvesServerCert for WebhookCertificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if hello.server_name() == Some(PEER_NAME) {
            Some(self.agent.clone())
        } else {
            self.operator().clone()
        }
    }
}
