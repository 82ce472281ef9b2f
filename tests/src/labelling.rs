//! A manager that may label objects, set up as the chart's `labelling` values do.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::Result;
use ctrlmesh_control::label::CONFIGURATION;
use ctrlmesh_wire::group_resource::GroupResource;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::sandbox::{self, CHECKOUT};
use crate::{Cluster, Manager, NODE};

const RULES: &str = "deploy/helm/ctrlmesh/files/labeller-rules.yaml";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

impl Cluster {
    /// Starts a manager that serves its webhooks, and may label `resources` at `rate` objects a second.
    /// It has `verbs` on them; the chart's are `list` and `patch`.
    pub async fn labelling_manager(&self, resources: &[&str], verbs: &[&str], rate: u32) -> Result<Manager> {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(29543);
        let (port, dir) = (NEXT_PORT.fetch_add(1, Ordering::Relaxed), sandbox::scratch("certificate")?);
        let issued = rcgen::generate_simple_self_signed([NODE.v4.to_string()])?;
        fs::write(dir.join("tls.key"), issued.signing_key.serialize_pem())?;
        fs::write(dir.join("tls.crt"), issued.cert.pem())?;

        let injector = json!({
            "name": "labelled.ctrlmesh.kusionstack.io", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {
                "url": format!("https://{}:{port}/inject", NODE.v4),
                "caBundle": ByteString(issued.cert.pem().into()),
            },
        });
        for (name, webhooks) in [("ctrlmesh", json!([injector])), (CONFIGURATION, Value::Null)] {
            let configuration = json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
                "metadata": {"name": name}, "webhooks": webhooks,
            });
            self.admin().create(configuration).await?;
        }
        self.grant_labeller(verbs, resources).await?;
        self.manager_with(&[
            format!("--certificate-dir={}", dir.display()),
            format!("--webhook-port={port}"),
            format!("--label-resources={}", resources.join(",")),
            format!("--label-rate={rate}"),
        ])
        .await
    }

    /// Sets what a [`Self::labelling_manager`] may do to `resources`.
    pub async fn grant_labeller(&self, verbs: &[&str], resources: &[&str]) -> Result<()> {
        let mut rules: Vec<Value> =
            serde_saphyr::from_str(&fs::read_to_string(Path::new(CHECKOUT).join(RULES))?)?;
        for resource in resources {
            let GroupResource { group, plural } = resource.parse().map_err(anyhow::Error::msg)?;
            rules.push(json!({"apiGroups": [group], "resources": [plural], "verbs": verbs}));
        }
        let (admin, metadata) = (self.admin(), json!({"name": "ctrlmesh-labeller"}));
        admin
            .apply(json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": metadata, "rules": rules}))
            .await?;
        let binding = json!({
            "apiVersion": RBAC, "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": metadata["name"]},
            "subjects": [{"kind": "Group", "name": format!("system:serviceaccounts:{}", crate::manager::NAMESPACE)}],
        });
        admin.apply(binding).await.map(drop)
    }
}
