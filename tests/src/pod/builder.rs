//! Describes a pod, and brings it up as far as a test wants.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::{env, fs};

use anyhow::Result;
use ctrlmesh_api::resource::{API_VERSION, CircuitBreaker, keys};
use ctrlmesh_pod::inject::{self, AgentMode, InjectionInput, InjectionSettings};
use ctrlmesh_policy::observed::ObservedResource;
use serde_json::{Value, json};

use super::Pod;
use super::cgroup::PodCgroup;
use super::spec::{Backend, ExtraPodSettings, StandInSpec};
use crate::cluster::Cluster;
use crate::network::NetworkNamespace;
use crate::node_agent::NodeAgent;
use crate::process::ServerProcess;
use crate::{sandbox, volume};

/// Describes a stand-in pod, from [`Cluster::pod`]. Finish it with [`Self::start`], [`Self::install`] or [`Self::create`].
#[must_use]
pub struct PodBuilder {
    pub(super) spec: StandInSpec,
    mode: AgentMode,
    labels: BTreeMap<String, String>,
    policy: String,
    owner: Option<Value>,
    rules: Value,
}

impl Cluster {
    /// Describes a pod of this cluster.
    pub fn pod(&self, backend: Backend) -> PodBuilder {
        PodBuilder::new(self.clone(), backend)
    }
}

impl PodBuilder {
    fn new(cluster: Cluster, backend: Backend) -> Self {
        let spec = StandInSpec {
            apiserver: cluster.address(),
            cluster,
            backend,
            name: sandbox::unique("operator"),
            namespace: sandbox::unique("operators"),
            init_flags: Vec::new(),
            agent_flags: Vec::new(),
            rlimits: Vec::new(),
            quiet: false,
            is_pending: false,
            node: None,
            extras: ExtraPodSettings::default(),
        };
        Self {
            spec,
            mode: if env::var_os("CTRLMESH_MODE").is_some_and(|mode| mode == "node") {
                AgentMode::Node
            } else {
                AgentMode::Sidecar
            },
            labels: BTreeMap::from([("app".into(), "operator".into())]),
            policy: String::new(),
            owner: None,
            rules: json!([
                {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
                {"nonResourceURLs": ["*"], "verbs": ["*"]},
            ]),
        }
    }

    /// Names the pod and its service account. The default is unique.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.spec.name = name.into();
        self
    }

    /// Its namespace, created if need be. The default is a new one.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.spec.namespace = namespace.into();
        self
    }

    /// Replaces the backend that [`Cluster::pod`] was given.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.spec.backend = backend;
        self
    }

    /// Adds or replaces a label. Every pod starts with `app: operator`.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// The text of its policy file. The default is an empty file.
    pub fn policy(self, policy: impl Into<String>) -> Self {
        Self { policy: policy.into(), ..self }
    }

    /// Gives it a Pod object, as injection leaves it, whose controller is the `apps/v1` object `kind`/`name`.
    /// Its agent then takes its policy from the cluster, which needs a [`Manager`](crate::Manager).
    pub fn managed(self, kind: &str, name: &str) -> Self {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true});
        Self { owner: Some(owner), ..self }.label(keys::INJECTED, "sidecar")
    }

    /// Puts it in node mode, on the node of `agent`. End with [`Self::create`], and then [`Pod::wait_command`].
    pub fn on(mut self, agent: &NodeAgent) -> Self {
        self.spec.node = Some(agent.clone());
        self.mode(AgentMode::Node)
    }

    /// In node mode it gets a node to itself, whose agent is its [`Pod::agent`]. `CTRLMESH_MODE` sets the default.
    pub fn mode(self, mode: AgentMode) -> Self {
        Self { mode, ..self }
    }

    /// In node mode, gives it no process until [`Pod::start_sandbox`].
    pub fn pending(mut self) -> Self {
        self.spec.is_pending = true;
        self
    }

    /// All that its service account may do, as the `rules` of a ClusterRole. The default is everything.
    pub fn rbac(self, rules: Value) -> Self {
        Self { rules, ..self }
    }

    /// What `KUBERNETES_SERVICE_HOST` and `_PORT` say. The default is [`Cluster::address`].
    pub fn apiserver(mut self, apiserver: SocketAddr) -> Self {
        self.spec.apiserver = apiserver;
        self
    }

    /// Adds an argument to `ctrlmesh-init install`, such as `--keep-cluster-ca`.
    pub fn init_flag(mut self, flag: impl Into<String>) -> Self {
        self.spec.init_flags.push(flag.into());
        self
    }

    /// Adds an argument to `ctrlmesh-agent sidecar`.
    pub fn agent_flag(mut self, flag: impl Into<String>) -> Self {
        self.spec.agent_flags.push(flag.into());
        self
    }

    /// Starts its sidecar under a resource limit, which is an argument of `prlimit`: `--nofile=1024`.
    pub fn rlimit(mut self, limit: impl Into<String>) -> Self {
        self.spec.rlimits.push(limit.into());
        self
    }

    /// Does not print the agent's log when the pod goes. Only a test runner hides it on success.
    pub fn quiet(mut self) -> Self {
        self.spec.quiet = true;
        self
    }

    /// Creates the pod, runs `ctrlmesh-init install`, starts the agent and waits until it is ready.
    pub async fn start(self) -> Result<Pod> {
        let pod = self.install().await?;
        pod.agent().start().await?;
        Ok(pod)
    }

    /// Creates the pod and runs `ctrlmesh-init install`, but does not start the agent.
    pub async fn install(self) -> Result<Pod> {
        let pod = self.create().await?;
        pod.install().await?;
        Ok(pod)
    }

    /// Creates the pod and does not run `install`, so the pod talks straight to the apiserver.
    pub async fn create(mut self) -> Result<Pod> {
        if self.spec.node.is_none() && self.mode == AgentMode::Node {
            self.spec.node = Some(self.spec.cluster.node_agent().await?);
        }
        self.spec.cluster.ensure_namespace(&self.spec.namespace).await?;
        self.spec.cluster.service_account(&self.spec.namespace, &self.spec.name, &self.rules).await?;
        let dir = sandbox::scratch("pod")?;
        for name in ["state", "trust", "home", "tmp"] {
            volume::empty_dir(&dir.join(name))?;
        }
        let labels: Vec<_> = self.labels.iter().map(|(key, value)| format!("{key}={value:?}")).collect();
        volume::project(&dir.join("podinfo"), &[("labels", labels.join("\n").as_bytes())])?;
        let (plain, injected) = self.manifests(self.breakers().await?)?;
        let (network, uid) = (NetworkNamespace::create().await?, self.create_object(plain, &injected).await?);
        let cgroup = PodCgroup::create(
            &uid.as_ref().map_or_else(|| sandbox::unique("pod"), |uid| format!("pod{uid}")),
        )?;
        let agent = self
            .spec
            .node
            .as_ref()
            .map_or_else(|| Arc::new(ServerProcess::new("agent", &dir)), NodeAgent::daemon);
        let pod = Pod {
            spec: self.spec,
            uid,
            injected,
            pause: ServerProcess::new("pause", &dir),
            dir,
            agent,
            cgroup,
            network,
        };
        fs::create_dir(pod.dir.join("policy"))?;
        fs::write(pod.policy_file(), &self.policy)?;
        pod.rotate_token().await?;
        pod.write_extras()?;
        pod.join_node()?;
        Ok(pod)
    }

    /// The CircuitBreakers that the manager's injector would find for it.
    async fn breakers(&self) -> Result<Vec<CircuitBreaker>> {
        if self.owner.is_none() {
            return Ok(Vec::new());
        }
        let path = format!("/apis/{API_VERSION}/namespaces/{}/circuitbreakers", self.spec.namespace);
        let list = self.spec.cluster.admin().get(path).send().await?.json().unwrap_or_default();
        Ok(list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| ObservedResource::read(it).resource)
            .collect())
    }

    /// Its Pod object before injection, and after.
    fn manifests(&self, breakers: Vec<CircuitBreaker>) -> Result<(Value, Value)> {
        let Self { spec: StandInSpec { name, namespace, node, extras, .. }, labels, owner, mode, .. } = self;
        let mut object = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {
                "name": name, "namespace": namespace, "labels": labels, "annotations": extras.annotations,
                "ownerReferences": owner.as_slice(),
            },
            "spec": {"serviceAccountName": name, "containers": [{"name": "operator", "image": "operator"}]},
        });
        extras.add_to(&mut object["spec"]);
        if let Some(node) = node {
            object["spec"]["nodeName"] = node.name().into();
            object["metadata"]["labels"][keys::INJECTED] = "node".into();
            object = inject::annotated(object, keys::BACKEND, self.spec.backend.flag());
            if owner.is_none() {
                object = inject::annotated(object, keys::POLICY_CONFIG_MAP, "policy");
            }
        }
        let settings = InjectionSettings {
            mode: *mode,
            webhook: extras.webhook.clone(),
            breakers,
            ..InjectionSettings::default()
        };
        Ok((object.clone(), inject::inject(object, &settings, InjectionInput::Manifest)?.pod))
    }

    async fn create_object(&self, plain: Value, injected: &Value) -> Result<Option<String>> {
        let object = match (&self.spec.node, &self.owner) {
            (Some(_), _) => injected,
            (None, Some(_)) => &plain,
            (None, None) => return Ok(None),
        };
        // Admission hears of a new service account a little late.
        let admin = self.spec.cluster.admin();
        let created = crate::eventually("the Pod is admitted", || admin.create(object.clone())).await?;
        Ok(created["metadata"]["uid"].as_str().map(str::to_owned))
    }
}
