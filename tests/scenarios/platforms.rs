//! The chart installs under the rules of OpenShift, GKE and AKS, each imitated on a plain apiserver. No pod runs.
//!
//! Needs: helm

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use ctrlmesh_pod::inject::{InjectionInput, InjectionSettings, inject};
use ctrlmesh_tests::{Client, Cluster, Result, RunCommand, Value, eventually, json, sandbox};
use tokio::process::Command;

/// The id that OpenShift would have given the operator's container.
const ASSIGNED_ID: u32 = 1_000_680_000;
const SYSTEM: &str = "ctrlmesh-system";
const MANAGER: &str = "/apis/apps/v1/namespaces/ctrlmesh-system/deployments/ctrlmesh-manager";
const NODE_AGENT: &str = "/apis/apps/v1/namespaces/ctrlmesh-system/daemonsets/ctrlmesh-node";
const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// A cluster that reserves the critical priority classes as GKE does, and someone who installs the chart there.
struct Platform {
    admin: Client,
    kubeconfig: PathBuf,
    cluster: Cluster,
}

impl Platform {
    async fn start() -> Result<Self> {
        let dir = sandbox::scratch("platform")?;
        let critical = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical", "system-cluster-critical"]});
        let quota = json!({
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration",
            "limitedResources": [{"resource": "pods", "matchScopes": [critical]}],
        });
        let admission = json!({
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
            "plugins": [{"name": "ResourceQuota", "configuration": quota}],
        });
        fs::write(dir.join("admission.json"), admission.to_string())?;
        let flag = format!("--admission-control-config-file={}/admission.json", dir.display());
        let cluster = Cluster::builder().flag(flag).start().await?;
        cluster.ensure_namespace(SYSTEM).await?;
        fs::write(dir.join("ca.crt"), cluster.ca())?;
        fs::write(dir.join("config"), cluster.admin_kubeconfig(&dir.join("ca.crt")).to_string())?;
        Ok(Self { admin: cluster.admin(), kubeconfig: dir.join("config"), cluster })
    }

    /// Installs or upgrades by server-side apply, as Helm 4 does.
    async fn apply_chart(&self) -> Result<()> {
        let script = "helm template ctrlmesh deploy/helm/ctrlmesh --namespace ctrlmesh-system --validate \
                --set mode=node --set 'labelling.resources={pods,widgets.example.com}' --set labelling.rate=7 \
                --is-upgrade >\"$HOME/chart.yaml\"
            kubectl label --local -f \"$HOME/chart.yaml\" -o json app.kubernetes.io/managed-by=Helm --overwrite |
                kubectl annotate --local -f - -o json meta.helm.sh/release-name=ctrlmesh \
                    meta.helm.sh/release-namespace=ctrlmesh-system |
                kubectl apply --server-side --field-manager=helm -f -";
        let mut shell = Command::new("bash");
        shell.args(["-eo", "pipefail", "-c", script]).current_dir(sandbox::CHECKOUT);
        let home = self.kubeconfig.parent().context("the kubeconfig is in no directory")?;
        shell.env("KUBECONFIG", &self.kubeconfig).env("HOME", home).run().await.map(drop)
    }

    /// Fails with the reason unless a pod of `template` would be admitted to `namespace`.
    async fn admits(&self, namespace: &str, template: &Value) -> Result<()> {
        let mut pod = template.clone();
        pod["metadata"]["name"] = "trial".into();
        let create = self.admin.post(format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"));
        create.json(&pod).send().await?.success().map(drop)
    }

    async fn template(&self, workload: &str) -> Result<Value> {
        Ok(self.admin.read(workload).await?["spec"]["template"].take())
    }

    async fn allows(&self, account: &str, attributes: Value) -> Result<()> {
        let spec = json!({"user": format!("system:serviceaccount:{SYSTEM}:{account}"), "resourceAttributes": attributes});
        let review =
            json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
        eventually(&format!("{account} may {attributes}"), || async {
            ensure!(self.admin.create(review.clone()).await?["status"]["allowed"] == true);
            Ok(())
        })
        .await
    }
}

#[tokio::test]
async fn the_chart_suits_gke_aks_and_openshift() -> Result<()> {
    let platform = Platform::start().await?;
    platform.apply_chart().await?;
    the_node_agent_has_its_priority_as_on_gke(&platform).await?;
    the_labelling_values_reach_the_manager(&platform).await?;
    an_upgrade_does_not_conflict_as_on_aks(&platform).await?;
    no_user_id_is_fixed_as_on_openshift(&platform).await
}

#[tokio::test]
async fn the_chart_has_each_metrics_port_scraped_once() -> Result<()> {
    let render = async |values: &str| {
        let mut helm = Command::new("helm");
        helm.args(["template", "deploy/helm/ctrlmesh", "--set", values]).current_dir(sandbox::CHECKOUT);
        ctrlmesh_wire::manifest::objects(helm.run().await?.as_bytes()).map_err(anyhow::Error::msg)
    };
    let pod_of = |objects: &[Value], kind: &str| {
        objects
            .iter()
            .find(|it| it["kind"] == kind)
            .map(|it| it["spec"]["template"].clone())
            .unwrap_or_default()
    };
    let annotated_port =
        |it: &[Value]| pod_of(it, "Deployment")["metadata"]["annotations"]["prometheus.io/port"].take();
    let plain = render("mode=node").await?;
    ensure!(annotated_port(&plain) == "5441" && plain.iter().all(|it| it["kind"] != "PodMonitor"));

    let objects =
        render("mode=node,prometheus.podMonitors.enabled=true,prometheus.podMonitors.labels.team=a").await?;
    ensure!(annotated_port(&objects).is_null());
    let operator = json!({"metadata": {}, "spec": {"containers": [{"name": "operator"}]}});
    let meshed = inject(operator, &InjectionSettings::default(), InjectionInput::Admission)?.pod;
    let monitors =
        objects.iter().filter(|it| it["kind"] == "PodMonitor" && it["metadata"]["labels"]["team"] == "a");
    for pod in [pod_of(&objects, "Deployment"), pod_of(&objects, "DaemonSet"), meshed] {
        let scrapes = |monitor: &&Value| {
            let mut labels = monitor["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
            let port =
                json!({"name": monitor["spec"]["podMetricsEndpoints"][0]["port"], "containerPort": 5441});
            labels.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
                && pod["spec"].to_string().contains(&port.to_string())
        };
        ensure!(monitors.clone().filter(scrapes).count() == 1, "{pod}");
    }
    Ok(())
}

async fn the_node_agent_has_its_priority_as_on_gke(platform: &Platform) -> Result<()> {
    let agent = platform.template(NODE_AGENT).await?;
    eventually("the node's agent is admitted", || platform.admits(SYSTEM, &agent)).await?;
    let refusal = platform.admits("default", &agent).await.err().context("it needs no quota")?;
    ensure!(refusal.to_string().contains("insufficient quota"), "{refusal}");
    Ok(())
}

async fn the_labelling_values_reach_the_manager(platform: &Platform) -> Result<()> {
    let command = platform.template(MANAGER).await?["spec"]["containers"][0]["command"].to_string();
    ensure!(
        command.contains(r#""--label-resources=pods,widgets.example.com","--label-rate=7""#),
        "{command}"
    );
    for attributes in [
        json!({"verb": "patch", "group": "", "resource": "pods"}),
        json!({"verb": "list", "group": "example.com", "resource": "widgets"}),
        json!({"verb": "update", "group": "admissionregistration.k8s.io", "resource": "mutatingwebhookconfigurations", "name": "ctrlmesh-labels"}),
    ] {
        platform.allows("ctrlmesh-manager", attributes).await?;
    }
    Ok(())
}

/// AKS adds to the `namespaceSelector` of every webhook whose configuration has not opted out.
async fn an_upgrade_does_not_conflict_as_on_aks(platform: &Platform) -> Result<()> {
    let enforce = async |spares_opt_outs: bool| {
        let mut edited = 0;
        for resource in ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"] {
            let mut list = platform.admin.read(format!("{ADMISSION}/{resource}")).await?;
            for it in list["items"].as_array_mut().into_iter().flatten() {
                if spares_opt_outs && it["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true"
                {
                    continue;
                }
                for webhook in it.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
                    webhook["namespaceSelector"]["matchExpressions"] =
                        json!([{"key": "control-plane", "operator": "NotIn", "values": ["true"]}]);
                }
                let name = it["metadata"]["name"].as_str().unwrap_or_default();
                let path = format!("{ADMISSION}/{resource}/{name}?fieldManager=admissionsenforcer");
                platform.admin.put(path).json(it).send().await?.success()?;
                edited += 1;
            }
        }
        anyhow::Ok(edited)
    };
    assert_eq!(enforce(true).await?, 0);
    platform.apply_chart().await?;
    assert_eq!(enforce(false).await?, 4);
    let conflict = platform.apply_chart().await.err().context("the opt-out makes no difference")?;
    ensure!(format!("{conflict:#}").contains("admissionsenforcer"), "{conflict:#}");
    platform
        .admin
        .delete(format!("{ADMISSION}/mutatingwebhookconfigurations"))
        .send()
        .await?
        .success()
        .map(drop)
}

/// OpenShift's `restricted-v2` admits only the ids that it has given the namespace.
async fn no_user_id_is_fixed_as_on_openshift(platform: &Platform) -> Result<()> {
    let (admin, version) = (&platform.admin, "admissionregistration.k8s.io/v1");
    let has_no_other_id = |of: &str| {
        let id = format!("{of}.securityContext.runAsUser");
        format!("!has({of}.securityContext) || !has({id}) || {id} == {ASSIGNED_ID}")
    };
    let validations = [
        has_no_other_id("object.spec"),
        format!("object.spec.containers.all(it, {})", has_no_other_id("it")),
        format!(
            "!has(object.spec.initContainers) || object.spec.initContainers.all(it, {})",
            has_no_other_id("it")
        ),
    ];
    let pods =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
    let spec = json!({"matchConstraints": {"resourceRules": [pods]}, "validations": validations.map(|it| json!({"expression": it}))});
    let metadata = json!({"name": "restricted"});
    admin.create(json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": spec})).await?;
    let spec = json!({"policyName": "restricted", "validationActions": ["Deny"]});
    admin.create(json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata, "spec": spec})).await?;
    let elsewhere = platform.template(MANAGER).await?;
    eventually("a fixed id is refused", || async {
        platform.admits(SYSTEM, &elsewhere).await.err().context("it is not")
    })
    .await?;

    admin.define("security.openshift.io", "SecurityContextConstraint", "Cluster").await?;
    platform.apply_chart().await?;
    let manager = platform.template(MANAGER).await?;
    platform.admits(SYSTEM, &manager).await?;
    let privileged = json!({"verb": "use", "group": "security.openshift.io", "resource": "securitycontextconstraints", "name": "privileged"});
    platform.allows("ctrlmesh-node", privileged).await?;

    let mut flags = manager["spec"]["containers"][0]["command"].as_array().into_iter().flatten();
    let settings =
        flags.find_map(|it| it.as_str()?.strip_prefix("--injection=")).context("no --injection")?;
    let settings: InjectionSettings = serde_json::from_str(settings)?;
    let operator = json!({"metadata": {}, "spec": {"serviceAccountName": "operator", "containers": [{"name": "operator", "image": "operator", "securityContext": {"runAsUser": ASSIGNED_ID}}]}});
    let namespace = platform.cluster.namespace("operators").await?;
    platform.admits(&namespace, &inject(operator, &settings, InjectionInput::Manifest)?.pod).await
}
