//! Where the webhooks' certificate comes from: a Secret that the replicas keep together, or cert-manager's files.

use std::convert::Infallible;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use super::rotation::{Keyring, Pair, Schedule};
use crate::options::Options;

const SECRET: &str = "ctrlmesh-webhook";
const SERVICE: &str = "ctrlmesh-manager";
/// The name of both webhook configurations.
const CONFIGURATION: &str = "ctrlmesh";
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub enum Source {
    Files(PathBuf),
    Own { client: Client, namespace: String, schedule: Schedule },
}

impl Source {
    pub fn new(client: &Client, options: &Options) -> Self {
        let own = || Self::Own {
            client: client.clone(),
            namespace: options.namespace.clone(),
            schedule: Schedule {
                host: format!("{SERVICE}.{}.svc", options.namespace),
                period: options.certificate_renewal.get(),
            },
        };
        options.certificate_dir.clone().map_or_else(own, Self::Files)
    }

    /// Keeps `current` up to date. On a failure, the last certificate stays.
    pub async fn follow(self, current: watch::Sender<Option<TlsAcceptor>>) -> Infallible {
        let mut serving = None;
        loop {
            let refreshed = self.read().await.and_then(|pair| {
                if serving.as_ref() != Some(&pair) {
                    current.send_replace(Some(acceptor(&pair).context("it is unusable")?));
                    serving = Some(pair);
                    info!("serving a new webhook certificate");
                }
                Ok(())
            });
            if let Err(error) = &refreshed {
                warn!(error = format!("{error:#}"), "cannot refresh the webhook certificate");
            }
            tokio::time::sleep(if refreshed.is_ok() { POLL_INTERVAL } else { RETRY_INTERVAL }).await;
        }
    }

    async fn read(&self) -> anyhow::Result<Pair> {
        match self {
            Self::Files(dir) => {
                let read = |name| {
                    std::fs::read_to_string(dir.join(name))
                        .with_context(|| format!("{}/{name}", dir.display()))
                };
                Ok(Pair { certificate: read("tls.crt")?, key: read("tls.key")? })
            }
            Self::Own { client, namespace, schedule } => maintain(client, namespace, schedule).await,
        }
    }
}

/// One round, which any replica may run at any time: of two that write at once, one gets a conflict and tries again.
async fn maintain(client: &Client, namespace: &str, schedule: &Schedule) -> anyhow::Result<Pair> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let mut secret = secrets
        .get(SECRET)
        .await
        .with_context(|| format!("cannot read Secret {SECRET}, which the chart makes"))?;
    let now = Timestamp::now();
    let usable = Keyring::read_from(&secret).filter(|it| it.is_usable(now));
    let mut save = async |keyring: Keyring| {
        keyring.write_to(&mut secret);
        let saved = secrets.replace(SECRET, &PostParams::default(), &secret).await;
        saved.with_context(|| format!("cannot write Secret {SECRET}")).map(|_| keyring)
    };

    let mut keyring = match usable {
        Some(keyring) => keyring,
        None => save(schedule.start(now)?).await?,
    };
    let bundle = keyring.bundle();
    let was_trusted = publish::<MutatingWebhookConfiguration>(client, &bundle).await?
        & publish::<ValidatingWebhookConfiguration>(client, &bundle).await?;
    if was_trusted && schedule.is_due(&keyring, now) {
        keyring = save(schedule.advance(keyring, now)?).await?;
    }
    Ok(keyring.current)
}

/// Makes `bundle` the `caBundle` of each webhook. Returns whether it already was.
async fn publish<K>(client: &Client, bundle: &str) -> anyhow::Result<bool>
where
    K: kube::Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
{
    let (api, what) = (Api::<K>::all(client.clone()), || format!("{} {CONFIGURATION}", K::kind(&())));
    let stored = json!(api.get(CONFIGURATION).await.with_context(|| format!("cannot read {}", what()))?);
    let bundle = json!(ByteString(bundle.into()));
    let webhooks = stored["webhooks"].as_array().into_iter().flatten();
    let stale = webhooks.filter(|webhook| webhook["clientConfig"]["caBundle"] != bundle);
    let updates: Vec<_> =
        stale.map(|it| json!({"name": it["name"], "clientConfig": {"caBundle": bundle}})).collect();
    if updates.is_empty() {
        return Ok(true);
    }
    let patch =
        json!({"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]}, "webhooks": updates});
    let patched = api.patch(CONFIGURATION, &PatchParams::default(), &Patch::Strategic(patch)).await;
    patched.with_context(|| format!("cannot update {}", what())).map(|_| false)
}

fn acceptor(pair: &Pair) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(pair.certificate.as_bytes()).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes())?;
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and builds anywhere")]
    let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config =
        config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}
