//! Which pods `pause` and `resume` are for.

use anyhow::{Context, Result, bail};
use clap::Args;
use ctrlmesh_inspect::pause::Subject;
use ctrlmesh_wire::selector::LabelSelector;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde::Deserialize;

use crate::{breaker, cluster, values};

/// The one kind of target that is not a workload.
pub const BREAKER: &str = "CircuitBreaker";
/// The kinds that can be paused, each with its short name.
const KINDS: [(&str, &str); 4] =
    [("Deployment", "deploy"), ("StatefulSet", "sts"), ("DaemonSet", "ds"), (BREAKER, "cbk")];

/// The arguments that pick the pods to pause or resume.
#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// The pods of deployment/NAME, statefulset/NAME or daemonset/NAME, or those that circuitbreaker/NAME selects
    #[arg(value_name = "KIND/NAME", value_parser = object)]
    object: Option<Subject>,
    /// The pods with these labels, as for kubectl
    #[arg(short = 'l', long)]
    selector: Option<LabelSelector>,
    /// Every meshed pod of the namespace
    #[arg(long)]
    all: bool,
}

impl Target {
    /// The pods that the arguments name.
    pub fn subject(self) -> Subject {
        self.object.or(self.selector.map(Subject::Selected)).unwrap_or(Subject::All)
    }
}

/// Parses `KIND/NAME`, with the kind spelt in any way that kubectl accepts.
fn object(text: &str) -> Result<Subject> {
    let (typed, name) = text.split_once('/').unwrap_or_default();
    let typed = typed.split('.').next().unwrap_or_default().to_lowercase();
    let is_meant = |(kind, short): &(&str, &str)| {
        typed == *short || typed.strip_suffix('s').unwrap_or(&typed) == kind.to_lowercase()
    };
    let Some((kind, _)) = KINDS.into_iter().find(is_meant) else {
        bail!("write deployment/NAME, statefulset/NAME, daemonset/NAME or circuitbreaker/NAME");
    };
    Ok(Subject::Object { kind, name: values::name(name)? })
}

/// The label selector that `subject` resolves to in the cluster. `None` selects every pod.
pub async fn selector(client: &Client, namespace: &str, subject: &Subject) -> Result<Option<LabelSelector>> {
    match subject {
        Subject::All => Ok(None),
        Subject::Selected(selector) => Ok(Some(selector.clone())),
        Subject::Object { kind: BREAKER, name } => {
            Ok(breaker::get(&Api::namespaced(client.clone(), namespace), name).await?.spec.selector)
        }
        Subject::Object { kind, name } => {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", kind));
            let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
            let workload = api.get(name).await.map_err(cluster::plain);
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
