//! Checks that ctrlmesh itself is installed and working: its CRDs, its manager and its webhooks.

use ctrlmesh_api::lease::LEASE_DURATION;
use ctrlmesh_api::resource::{self, GROUP};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::agent_detection::{has_agent, has_file_policy};
use super::finding::{DoctorFinding, FindingCause};
use super::snapshot::{ClusterSnapshot, InstallationHealth, WebhookHealth};

const INSTALL: &str = "install the Helm chart, as docs/install.md says";

pub(super) fn examine(cluster: &ClusterSnapshot) -> Vec<DoctorFinding> {
    let InstallationHealth { now, managers, injector, validator } = &cluster.installation;
    let mut meshed =
        cluster.namespaces.iter().flat_map(|it| &it.pods).filter(|pod| has_agent(pod)).peekable();
    if meshed.peek().is_some() && meshed.all(has_file_policy) {
        return Vec::new();
    }
    let is_injected_offline = cluster.namespaces.iter().flat_map(|it| &it.templates).any(|it| it.has_agent());
    let injector = injector.as_ref().and_then(|it| {
        let finding = webhook(it, "MutatingWebhookConfiguration", "no new pod gets an agent")?;
        Some(finding.error_if(*it != WebhookHealth::Missing || !is_injected_offline))
    });
    let validator = validator.as_ref().and_then(|it| {
        let finding = webhook(it, "ValidatingWebhookConfiguration", "no edit to a policy is checked")?;
        Some(finding.error_if(*it != WebhookHealth::Missing))
    });
    let manager = managers.as_ref().and_then(|leases| manager(leases, *now));
    [definitions(cluster), manager, injector, validator].into_iter().flatten().collect()
}

fn definitions(cluster: &ClusterSnapshot) -> Option<DoctorFinding> {
    let served = cluster.served.get(GROUP).cloned().unwrap_or_else(|| Some(Default::default()))?;
    let plurals = resource::definitions().map(|it| it.spec.names.plural);
    let missing: Vec<_> = plurals.into_iter().filter(|it| !served.contains(it)).collect();
    let message = format!("the cluster does not serve {}", missing.join(", "));
    (!missing.is_empty())
        .then(|| FindingCause::CrdsMissing.on("", message, "ctrlmesh crds | kubectl apply -f -"))
}

fn manager(leases: &[Lease], now: Timestamp) -> Option<DoctorFinding> {
    let is_held = |lease: &Lease| {
        let Some(spec) = &lease.spec else { return false };
        let is_recent =
            |time: Timestamp| now.duration_since(time).as_secs_f64() < LEASE_DURATION.as_secs_f64();
        spec.holder_identity.as_ref().is_some_and(|it| !it.is_empty())
            && spec.renew_time.as_ref().is_some_and(|it| is_recent(it.0))
    };
    let Some(lease) = leases.first() else {
        return Some(FindingCause::ManagerMissing.on(
            "",
            "no ctrlmesh-manager has run in this cluster",
            INSTALL,
        ));
    };
    let home = lease.namespace().unwrap_or_default();
    (!leases.iter().any(is_held)).then(|| {
        FindingCause::ManagerDown.on(
            "",
            "no ctrlmesh-manager leads: running pods carry on, but new ones cannot start",
            format!("see why with `kubectl -n {home} describe pods`, and in its log"),
        )
    })
}

fn webhook(state: &WebhookHealth, kind: &str, effect: &str) -> Option<DoctorFinding> {
    let object = format!("{kind}/ctrlmesh");
    Some(match state {
        WebhookHealth::Serving => return None,
        WebhookHealth::Missing => {
            FindingCause::WebhookMissing.on(object, format!("it does not exist, so {effect}"), INSTALL)
        }
        WebhookHealth::NoCaBundle => FindingCause::WebhookDown.on(
            object,
            "it has no caBundle, so the apiserver cannot call it",
            "ctrlmesh-manager fills that in, or cert-manager if it issues the certificate: read their logs",
        ),
        WebhookHealth::NoEndpoint(service) => FindingCause::WebhookDown.on(
            object,
            format!("Service {service} has no ready endpoint, so the apiserver cannot call it"),
            "bring up ctrlmesh-manager; `kubectl describe pods` in that namespace says what holds it back",
        ),
    })
}
