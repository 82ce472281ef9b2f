//! Checks that ctrlmesh itself is installed and working: its CRDs, its manager and its webhooks.

use ctrlmesh_api::lease::LEASE_DURATION;
use ctrlmesh_api::resource::{self, GROUP};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::injection::has_file_policy;
use super::{Cause, Finding, Survey, has_agent};

const INSTALL: &str = "install the Helm chart, as docs/install.md says";

/// The state of ctrlmesh's own parts. A part that could not be read is `None`.
#[derive(Clone, Debug, Default)]
pub struct Installation {
    /// When the parts were read.
    pub now: Timestamp,
    /// The Leases on which managers elect a leader.
    pub managers: Option<Vec<Lease>>,
    /// The webhook that injects pods.
    pub injector: Option<Webhook>,
    /// The webhook that validates resources.
    pub validator: Option<Webhook>,
}

/// Whether the apiserver can call one of the manager's webhooks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Webhook {
    /// The webhook's configuration does not exist.
    Missing,
    /// The configuration has no CA bundle, so the apiserver cannot trust the manager.
    NoAuthority,
    /// The Service that the webhook calls, given as `namespace/name`, has no ready endpoint.
    NoEndpoint(String),
    /// Nothing is known to be wrong.
    Serving,
}

pub(super) fn examine(survey: &Survey) -> Vec<Finding> {
    let Installation { now, managers, injector, validator } = &survey.installation;
    let mut meshed = survey.sites.iter().flat_map(|it| &it.pods).filter(|pod| has_agent(pod)).peekable();
    if meshed.peek().is_some() && meshed.all(has_file_policy) {
        return Vec::new();
    }
    let is_injected_offline = survey.sites.iter().flat_map(|it| &it.templates).any(|it| it.has_agent());
    let injector = injector.as_ref().and_then(|it| {
        let finding = webhook(it, "MutatingWebhookConfiguration", "no new pod gets an agent")?;
        Some(finding.error_if(*it != Webhook::Missing || !is_injected_offline))
    });
    let validator = validator.as_ref().and_then(|it| {
        let finding = webhook(it, "ValidatingWebhookConfiguration", "no edit to a policy is checked")?;
        Some(finding.error_if(*it != Webhook::Missing))
    });
    let manager = managers.as_ref().and_then(|leases| manager(leases, *now));
    [definitions(survey), manager, injector, validator].into_iter().flatten().collect()
}

fn definitions(survey: &Survey) -> Option<Finding> {
    let served = survey.served.get(GROUP).cloned().unwrap_or_else(|| Some(Default::default()))?;
    let plurals = resource::definitions().map(|it| it.spec.names.plural);
    let missing: Vec<_> = plurals.into_iter().filter(|it| !served.contains(it)).collect();
    let message = format!("the cluster does not serve {}", missing.join(", "));
    (!missing.is_empty()).then(|| Cause::CrdsMissing.on("", message, "ctrlmesh crds | kubectl apply -f -"))
}

fn manager(leases: &[Lease], now: Timestamp) -> Option<Finding> {
    let is_held = |lease: &Lease| {
        let Some(spec) = &lease.spec else { return false };
        let is_recent =
            |time: Timestamp| now.duration_since(time).as_secs_f64() < LEASE_DURATION.as_secs_f64();
        spec.holder_identity.as_ref().is_some_and(|it| !it.is_empty())
            && spec.renew_time.as_ref().is_some_and(|it| is_recent(it.0))
    };
    let Some(lease) = leases.first() else {
        return Some(Cause::ManagerMissing.on("", "no ctrlmesh-manager has run in this cluster", INSTALL));
    };
    let home = lease.namespace().unwrap_or_default();
    (!leases.iter().any(is_held)).then(|| {
        Cause::ManagerDown.on(
            "",
            "no ctrlmesh-manager leads: running pods carry on, but new ones cannot start",
            format!("see why with `kubectl -n {home} describe pods`, and in its log"),
        )
    })
}

fn webhook(state: &Webhook, kind: &str, effect: &str) -> Option<Finding> {
    let object = format!("{kind}/ctrlmesh");
    Some(match state {
        Webhook::Serving => return None,
        Webhook::Missing => {
            Cause::WebhookMissing.on(object, format!("it does not exist, so {effect}"), INSTALL)
        }
        Webhook::NoAuthority => Cause::WebhookDown.on(
            object,
            "it has no caBundle, so the apiserver cannot call it",
            "ctrlmesh-manager fills that in, or cert-manager if it issues the certificate: read their logs",
        ),
        Webhook::NoEndpoint(service) => Cause::WebhookDown.on(
            object,
            format!("Service {service} has no ready endpoint, so the apiserver cannot call it"),
            "bring up ctrlmesh-manager; `kubectl describe pods` in that namespace says what holds it back",
        ),
    })
}
