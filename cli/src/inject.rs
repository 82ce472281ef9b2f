//! `ctrlmesh inject`: adds the agent to the pods of a manifest, with no cluster.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use ctrlmesh_api::resource::keys;
use ctrlmesh_pod::inject::{self, InjectionInput, InjectionSettings};
use serde_json::Value;

use crate::files::{self, FileArgs};
use crate::output::{self, ManifestFormat};

/// Add ctrlmesh to the pods of a manifest, as the manager's webhook would
#[derive(Args)]
#[command(after_help = "\
Every pod and pod template is injected, unless its label ctrlmesh.kusionstack.io/enable-proxy is \"false\".
Other objects pass through. No cluster is contacted.

Examples:
  ctrlmesh inject -f operator.yaml --image example.com/ctrlmesh:0.1.0 | kubectl apply -f -
  kubectl create configmap db-policy --from-file=policy.yaml
  helm template db ./chart | ctrlmesh inject -f - --policy-config-map db-policy | kubectl apply -f -")]
pub struct InjectCommand {
    #[command(flatten)]
    files: FileArgs,
    /// The ctrlmesh image
    #[arg(long, default_value_t = InjectionSettings::default().image)]
    image: String,
    /// What redirects the pods, unless their own label or annotation says
    #[arg(long, default_value = "auto", value_parser = ["auto", "ebpf", "iptables"])]
    backend: String,
    /// Take the policy from this ConfigMap's key policy.yaml, so that no manager is needed
    #[arg(long, value_name = "NAME")]
    policy_config_map: Option<String>,
    /// Make the agent an ordinary container, for Kubernetes before 1.29
    #[arg(long)]
    no_native_sidecar: bool,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: ManifestFormat,
}

impl InjectCommand {
    pub fn run(self) -> Result<ExitCode> {
        let settings = InjectionSettings {
            image: self.image.clone(),
            backend: serde_json::from_value(self.backend.as_str().into())?,
            native_sidecar: Some(!self.no_native_sidecar),
            ..InjectionSettings::default()
        };
        let (mut objects, mut injected) = (Vec::new(), 0);
        for (name, content) in files::contents(&self.files.paths()) {
            let documents = content.and_then(|content| ctrlmesh_wire::manifest::objects(&content));
            for mut object in documents.map_err(|error| anyhow!("{name}: {error}"))? {
                let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
                let title =
                    format!("{name}: {}/{}", text(&object["kind"]), text(&object["metadata"]["name"]));
                if let Some(pod) = inject::pod_in(&object).and_then(|pointer| object.pointer_mut(pointer))
                    && pod["metadata"]["labels"][keys::ENABLE_PROXY] != "false"
                {
                    self.inject_pod(pod, &settings, &title)
                        .with_context(|| format!("{title} cannot be meshed"))?;
                    injected += 1;
                }
                objects.push(object);
            }
        }
        ensure!(injected > 0, "there is no pod or pod template to inject");
        output::print_manifests(&objects, self.output)?;
        Ok(ExitCode::SUCCESS)
    }

    fn inject_pod(&self, pod: &mut Value, settings: &InjectionSettings, title: &str) -> Result<()> {
        // The ConfigMap is named in an annotation, so that the webhook too knows that the manager does not control
        // this pod.
        let annotated = match &self.policy_config_map {
            Some(name) => inject::annotated(pod.take(), keys::POLICY_CONFIG_MAP, name),
            None => pod.take(),
        };
        let injected = inject::inject(annotated, settings, InjectionInput::Manifest)?;
        injected.warnings.iter().for_each(|warning| output::warn(&format!("{title}: {warning}")));
        if injected.patch.is_empty() {
            output::warn(&format!("{title} is injected already, and is left as it is"));
        }
        *pod = injected.pod;
        Ok(())
    }
}
