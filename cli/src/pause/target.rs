//! Which pods `pause` and `resume` are for.

use anyhow::{Context, Result, bail};
use clap::Args;
use ctrlmesh_inspect::pause::PauseSubject;
use ctrlmesh_wire::selector::LabelSelector;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde::Deserialize;

use crate::cluster::{self, breakers};
use crate::values;

/// The one kind of target that is not a workload.
pub const BREAKER: &str = "CircuitBreaker";
/// The kinds that can be paused, each with its short name.
const KINDS: [(&str, &str); 4] =
    [("Deployment", "deploy"), ("StatefulSet", "sts"), ("DaemonSet", "ds"), (BREAKER, "cbk")];

/// The arguments that pick the pods to pause or resume.
#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct PauseTargetArgs {
    /// The pods of deployment/NAME, statefulset/NAME or daemonset/NAME, or those that circuitbreaker/NAME selects
    #[arg(value_name = "KIND/NAME", value_parser = object)]
    object: Option<PauseSubject>,
    /// The pods with these labels, as for kubectl
    #[arg(short = 'l', long)]
    selector: Option<LabelSelector>,
    /// Every meshed pod of the namespace
    #[arg(long)]
    all: bool,
}

impl PauseTargetArgs {
    /// The pods that the arguments name.
    pub fn subject(self) -> PauseSubject {
        self.object.or(self.selector.map(PauseSubject::Selected)).unwrap_or(PauseSubject::All)
    }
}

/// Parses `KIND/NAME`, with the kind spelt in any way that kubectl accepts.
fn object(text: &str) -> Result<PauseSubject> {
    let Some((kind, name)) = values::kind_and_name(text, &KINDS)? else {
        bail!("write deployment/NAME, statefulset/NAME, daemonset/NAME or circuitbreaker/NAME");
    };
    Ok(PauseSubject::Object { kind, name })
}

/// The label selector that `subject` resolves to in the cluster. `None` selects every pod.
pub async fn selector(
    client: &Client,
    namespace: &str,
    subject: &PauseSubject,
) -> Result<Option<LabelSelector>> {
    match subject {
        PauseSubject::All => Ok(None),
        PauseSubject::Selected(selector) => Ok(Some(selector.clone())),
        PauseSubject::Object { kind: BREAKER, name } => {
            Ok(breakers::get(&Api::namespaced(client.clone(), namespace), name).await?.spec.selector)
        }
        PauseSubject::Object { kind, name } => {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", kind));
            let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
            let workload = api.get(name).await.map_err(cluster::readable_error);
            let workload =
                workload.with_context(|| format!("cannot read {kind}/{name} in namespace {namespace}"))?;
            let selector = workload
                .data
                .pointer("/spec/selector")
                .with_context(|| format!("{kind}/{name} has no selector"))?;
            Ok(Some(LabelSelector::deserialize(selector)?))
        }
    }
}
