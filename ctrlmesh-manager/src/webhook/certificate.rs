//! Keeps the webhooks' certificate current, from a Secret that the replicas share or from cert-manager's files.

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
use yasna::tags::TAG_UTCTIME;
use yasna::{Tag, parse_der};

use super::rotation::{CertificateAndKey, CertificateSet, RotationSchedule};
use crate::apiserver::MAIN_CONFIGURATION;
use crate::clock;
use crate::metrics::ManagerMetrics;

const SECRET: &str = "ctrlmesh-webhook";
const SERVICE: &str = "ctrlmesh-manager";
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Where the serving certificate comes from.
pub enum CertificateSource {
    /// A directory with `tls.crt` and `tls.key`, which someone else renews.
    Files(PathBuf),
    /// A Secret in which the replicas keep self-signed certificates, which they rotate themselves.
    Secret { client: Client, namespace: String, schedule: RotationSchedule },
}

impl CertificateSource {
    /// Uses the Secret in the manager's `namespace`, and rotates its certificate every `period`.
    pub fn secret(client: &Client, namespace: &str, period: Duration) -> Self {
        let schedule = RotationSchedule { host: format!("{SERVICE}.{namespace}.svc"), period };
        Self::Secret { client: client.clone(), namespace: namespace.to_owned(), schedule }
    }

    /// Keeps `current` up to date. On a failure, the last certificate stays.
    pub async fn keep_current(
        self,
        current: watch::Sender<Option<TlsAcceptor>>,
        metrics: Arc<ManagerMetrics>,
    ) -> Infallible {
        let source = [("source", if matches!(self, Self::Files(_)) { "files" } else { "secret" })];
        let mut serving = None;
        loop {
            let refreshed = self.read().await.and_then(|pair| {
                if serving.as_ref() != Some(&pair) {
                    current.send_replace(Some(acceptor(&pair).context("it is unusable")?));
                    match expiry(&pair) {
                        Some(seconds) => _ = metrics.certificate_expiry.get_or_create(&source).set(seconds),
                        None => metrics.certificate_expiry.clear(),
                    }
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

    /// Returns the certificate to serve now.
    pub async fn read(&self) -> anyhow::Result<CertificateAndKey> {
        match self {
            Self::Files(dir) => {
                let read = |name| {
                    std::fs::read_to_string(dir.join(name))
                        .with_context(|| format!("{}/{name}", dir.display()))
                };
                Ok(CertificateAndKey { certificate: read("tls.crt")?, key: read("tls.key")? })
            }
            Self::Secret { client, namespace, schedule } => {
                reconcile_secret(client, namespace, schedule).await
            }
        }
    }
}

/// Fills or rotates the Secret as needed, and returns the certificate to serve once the apiserver trusts it.
///
/// Any replica may do this at any time. If two write at once, one gets a conflict and tries again.
async fn reconcile_secret(
    client: &Client,
    namespace: &str,
    schedule: &RotationSchedule,
) -> anyhow::Result<CertificateAndKey> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let mut secret = secrets
        .get(SECRET)
        .await
        .with_context(|| format!("cannot read Secret {SECRET}, which the chart makes"))?;
    let now = clock::now();
    let usable = CertificateSet::read_from(&secret).filter(|it| it.is_usable(now));
    let mut save = async |certificates: CertificateSet| {
        certificates.write_to(&mut secret);
        let saved = secrets.replace(SECRET, &PostParams::default(), &secret).await;
        saved.with_context(|| format!("cannot write Secret {SECRET}")).map(|_| certificates)
    };

    let mut certificates = match usable {
        Some(certificates) => certificates,
        None => save(schedule.start(now)?).await?,
    };
    let bundle = certificates.bundle();
    let was_trusted = set_ca_bundle::<MutatingWebhookConfiguration>(client, &bundle).await?
        & set_ca_bundle::<ValidatingWebhookConfiguration>(client, &bundle).await?;
    if was_trusted && schedule.is_due(&certificates, now) {
        certificates = save(schedule.rotate(certificates, now)?).await?;
    }
    Ok(certificates.current)
}

/// Makes `bundle` the `caBundle` of each webhook. Returns whether it already was.
async fn set_ca_bundle<K>(client: &Client, bundle: &str) -> anyhow::Result<bool>
where
    K: kube::Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
{
    let (api, what) = (Api::<K>::all(client.clone()), || format!("{} {MAIN_CONFIGURATION}", K::kind(&())));
    let stored = json!(api.get(MAIN_CONFIGURATION).await.with_context(|| format!("cannot read {}", what()))?);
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
    let patched = api.patch(MAIN_CONFIGURATION, &PatchParams::default(), &Patch::Strategic(patch)).await;
    patched.with_context(|| format!("cannot update {}", what())).map(|_| false)
}

fn acceptor(pair: &CertificateAndKey) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(pair.certificate.as_bytes()).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes())?;
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and builds anywhere")]
    let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config =
        config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// The `notAfter` of the chain's first certificate, as a Unix time.
fn expiry(pair: &CertificateAndKey) -> Option<i64> {
    let fields =
        |der: &[u8]| parse_der(der, |sequence| sequence.collect_sequence_of(|it| it.read_der())).ok();
    let tag = |der: &[u8]| parse_der(der, |it| it.read_tagged_der()).ok().map(|it| it.tag());
    let certificate = CertificateDer::from_pem_slice(pair.certificate.as_bytes()).ok()?;
    let signed = fields(fields(&certificate)?.first()?)?;
    // The validity follows an optional version, the serial number, the algorithm and the issuer.
    let validity = signed.iter().filter(|it| tag(it) != Some(Tag::context(0))).nth(3)?;
    let not_after = fields(validity)?.pop()?;
    let time = parse_der(&not_after, |time| match time.lookahead_tag()? {
        TAG_UTCTIME => time.read_utctime().map(|it| *it.datetime()),
        _ => time.read_generalized_time().map(|it| *it.datetime()),
    });
    Some(time.ok()?.unix_timestamp())
}
