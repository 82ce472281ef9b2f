//! Turns a workload's pod template into shadows that can harm nothing.

use ctrlmesh_api::resource::keys;
use ctrlmesh_pod::inject;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::config::refer_to_copy;
use super::setup::OperatorSetup;
use super::{containers_mut, items, items_mut, text};

/// A volume that only injection adds. Each shadow mounts it, so the apiserver rejects one that was not meshed.
pub const INJECTION_PROOF: &str = inject::POD_VOLUME;
const INJECTION_PROOF_DIR: &str = "/var/run/secrets/ctrlmesh/pod";

/// The volumes that a pod cannot write to, or that are its own.
const HARMLESS_VOLUMES: [&str; 6] = ["configMap", "secret", "projected", "downwardAPI", "emptyDir", "image"];
/// The labels that say how a pod is meshed. All others go, so that no Service, PodDisruptionBudget, controller or
/// affinity selects a shadow.
const KEPT_LABELS: [&str; 2] = [keys::MODE, keys::ENABLE_IPTABLES];

/// One run of a plan.
#[derive(Clone, Debug, Default)]
pub struct PlanIdentity {
    /// The name of the Job that owns its objects.
    pub name: String,
    /// The UID of that Job.
    pub uid: String,
}

/// The objects that run one operator as shadows: one pod for each of its shards, or one if it has none.
#[derive(Clone, Debug, Default)]
pub struct ShadowGroup {
    /// The ConfigMaps and Secrets that must exist before the pods.
    pub configs: Vec<Value>,
    /// The shadows.
    pub pods: Vec<ShadowPod>,
    /// The volumes that are empty in a shadow, because the operator could write to the real ones.
    pub emptied_volumes: Vec<String>,
}

/// One shadow.
#[derive(Clone, Debug, Default)]
pub struct ShadowPod {
    /// The shard that it holds.
    pub shard: Option<String>,
    /// Its manifest.
    pub manifest: Value,
}

impl PlanIdentity {
    /// The owner is no controller, so a PodDisruptionBudget does not ask it for a number of replicas.
    fn metadata(&self, name: &str) -> Value {
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": self.uid});
        json!({"name": name, "labels": {keys::PLAN: self.name}, "ownerReferences": [owner]})
    }
}

impl ShadowGroup {
    /// The shadows of `setup`, whose names have `role` in them. They read `configs` in place of the cluster's
    /// ConfigMaps and Secrets of those names, and may call `allowed_hosts`.
    pub fn new(
        plan: &PlanIdentity,
        role: &str,
        setup: &OperatorSetup,
        configs: &[Value],
        allowed_hosts: &[String],
    ) -> Result<Self, String> {
        let name = format!("{}-{role}", plan.name);
        let template = inject::without_injection(&setup.workload["spec"]["template"])?;
        let mut spec = template["spec"].clone();
        if !items(&spec["containers"]).any(Value::is_object) {
            return Err(format!("{} has no containers", setup.title()));
        }
        let policy = json!({inject::POLICY_KEY: setup.policy_file(allowed_hosts)});
        let mut copies = vec![
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": plan.metadata(&name), "data": policy}),
        ];
        for (index, config) in configs.iter().enumerate() {
            let (mut copy, copy_name) = (config.clone(), format!("{name}-config-{index}"));
            refer_to_copy(&mut spec, config, &copy_name);
            copy["metadata"] = plan.metadata(&copy_name);
            copies.push(copy);
        }
        let emptied_volumes =
            empty_writable_volumes(&mut spec, &setup.workload["spec"]["volumeClaimTemplates"]);
        isolate(&mut spec, &template["metadata"]["labels"]);

        let mut shards: Vec<_> = setup.shards().iter().map(|it| Some(it.name_any())).collect();
        shards.resize(shards.len().max(1), None);
        let pods = shards.into_iter().enumerate().map(|(index, shard)| {
            let mut metadata = plan.metadata(&format!("{name}-{index}"));
            let labels = &mut metadata["labels"];
            (labels[keys::ENABLE_PROXY], labels[keys::PLAN_SHARD]) =
                ("true".into(), index.to_string().into());
            for (key, value) in
                setup.labels().into_iter().filter(|(key, _)| KEPT_LABELS.contains(&key.as_str()))
            {
                labels[key] = value.into();
            }
            let mut annotations =
                template["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
            // An agent from before plans knows the second of these, and so still changes nothing.
            let own = [(keys::PLAN, "true"), (keys::SHADOW, "true"), (keys::POLICY_CONFIG_MAP, &name)];
            annotations.extend(own.map(|(key, value)| (key.to_owned(), value.into())));
            metadata["annotations"] = annotations.into();
            ShadowPod {
                shard,
                manifest: json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
            }
        });
        Ok(Self { pods: pods.collect(), configs: copies, emptied_volumes })
    }
}

/// Takes out of `spec` whatever lets a pod affect others. `labels` are those that it would have had.
fn isolate(spec: &mut Value, labels: &Value) {
    let of_replicas = ["hostname", "subdomain", "topologySpreadConstraints", "resourceClaims"];
    // With no priority, a shadow preempts no pod.
    let of_priority = ["priority", "priorityClassName", "preemptionPolicy"];
    for field in of_replicas.into_iter().chain(of_priority) {
        spec.as_object_mut().and_then(|spec| spec.remove(field));
    }
    spec.get_mut("affinity").and_then(Value::as_object_mut).and_then(|it| it.remove("podAntiAffinity"));
    spec.get_mut("affinity").and_then(Value::as_object_mut).and_then(|it| it.remove("podAffinity"));
    // Nothing meets this gate, so a shadow is never ready, even for a selector that matches every pod.
    spec["readinessGates"] = json!([{"conditionType": keys::PLAN}]);
    spec["terminationGracePeriodSeconds"] = 1.into();
    for container in containers_mut(spec) {
        items_mut(container, "ports")
            .filter_map(Value::as_object_mut)
            .for_each(|port| drop(port.remove("hostPort")));
        container.get_mut("resources").and_then(Value::as_object_mut).and_then(|it| it.remove("claims"));
        container.as_object_mut().and_then(|it| it.remove("volumeDevices"));
        for variable in items_mut(container, "env") {
            let path = text(&variable["valueFrom"]["fieldRef"]["fieldPath"]);
            if let Some(key) = path.strip_prefix("metadata.labels['").and_then(|it| it.strip_suffix("']")) {
                let value = if key == keys::POD_INDEX { "0" } else { text(&labels[key]) };
                *variable = json!({"name": variable["name"], "value": value});
            }
        }
    }
    if let Some(first) = items_mut(spec, "containers").find(|it| it.is_object()) {
        let proof = json!({"name": INJECTION_PROOF, "mountPath": INJECTION_PROOF_DIR, "readOnly": true});
        first["volumeMounts"] = items(&first["volumeMounts"]).cloned().chain([proof]).collect();
    }
}

/// Replaces each volume that outlasts the pod and can be written, and each claim template, by an empty directory.
fn empty_writable_volumes(spec: &mut Value, claim_templates: &Value) -> Vec<String> {
    let containers = || items(&spec["initContainers"]).chain(items(&spec["containers"]));
    let is_harmless = |volume: &Value| {
        let mut mounts =
            containers().flat_map(|it| items(&it["volumeMounts"])).filter(|it| it["name"] == volume["name"]);
        let is_claim = volume["persistentVolumeClaim"].is_object() || volume["ephemeral"].is_object();
        HARMLESS_VOLUMES.iter().any(|kind| volume[kind].is_object())
            || volume.as_object().into_iter().flatten().any(|(_, source)| source["readOnly"] == true)
            || (!is_claim && mounts.all(|it| it["readOnly"] == true))
    };
    let claims: Vec<_> = items(claim_templates).map(|it| text(&it["metadata"]["name"])).collect();
    let own = items(&spec["volumes"]).filter(|it| !claims.contains(&text(&it["name"])));
    let (mut kept, writable): (Vec<_>, Vec<_>) = own.cloned().partition(is_harmless);
    let emptied: Vec<_> =
        writable.iter().map(|it| text(&it["name"])).chain(claims).map(str::to_owned).collect();
    kept.extend(emptied.iter().map(|name| json!({"name": name, "emptyDir": {}})));
    spec["volumes"] = kept.into();
    emptied
}
