//! `ctrlmesh rbac`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use ctrlmesh_api::guard::Guards;
use ctrlmesh_api::lock::Lock;
use ctrlmesh_api::policy::Resources;
use serde_json::{Value, json};

use crate::files::{self, Files};
use crate::output::{self, ManifestFormat};
use crate::values;

const RBAC: &str = "rbac.authorization.k8s.io";

/// Print the Role that the shards' renamed leader locks need
///
/// Each shard elects its leader under a lock of its own, LOCK---SHARD, and a shadow under LOCK---dryrun. An
/// operator whose Role grants its lock by resourceNames needs the new names granted too.
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh rbac shards.yaml --service-account db-operator | kubectl apply -f -
  ctrlmesh rbac shards.yaml -n kube-system --lock-resource leases,configmaps")]
pub struct Rbac {
    #[command(flatten)]
    files: Files,
    /// The namespace that the lock is in [default: the policy's]
    #[arg(short, long, value_parser = values::namespace)]
    namespace: Option<String>,
    /// Also bind the Role to this ServiceAccount; its namespace defaults to the policy's
    #[arg(long, value_name = "[NAMESPACE:]NAME", value_parser = values::account)]
    service_account: Option<(Option<String>, String)>,
    /// What the operator keeps its lock in
    #[arg(long, value_name = "RESOURCE", value_delimiter = ',', default_value = "leases")]
    lock_resource: Vec<LockResource>,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: ManifestFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LockResource {
    Leases,
    Configmaps,
    Endpoints,
}

/// An operator: its namespace, if the policy names one, and its own name for its lock.
type Operator = (Option<String>, String);

impl Rbac {
    pub fn run(self) -> Result<ExitCode> {
        let locks = renamed_locks(&files::resources(&self.files.paths())?);
        ensure!(
            !locks.is_empty(),
            "no lock is renamed, so no Role is needed; a shard names its lock in spec.controller.leaderElectionName"
        );
        let mut objects = Vec::new();
        for ((home, lock), names) in &locks {
            let namespace = self.namespace.as_ref().or(home.as_ref());
            // Operators of several namespaces may keep their locks in one.
            let prefix = home.as_ref().filter(|_| namespace != home.as_ref()).map(|home| format!("{home}:"));
            let mut metadata = json!({"name": format!("ctrlmesh:{}{lock}", prefix.unwrap_or_default())});
            if let Some(namespace) = namespace {
                metadata["namespace"] = json!(namespace);
            }
            let rules: Vec<_> = self.lock_resource.iter().flat_map(|it| it.rules(names)).collect();
            objects.push(json!({"apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": metadata, "rules": rules}));
            if let Some((given, account)) = &self.service_account {
                objects.push(binding(&metadata, given.as_ref().or(home.as_ref()), account)?);
            }
        }
        output::print_manifests(&objects, self.output)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn renamed_locks(resources: &Resources) -> BTreeMap<Operator, BTreeSet<String>> {
    let mut locks = BTreeMap::<_, BTreeSet<_>>::new();
    let mut add = |namespace: &Option<String>, Lock { name, renamed }| {
        locks.entry((namespace.clone(), name)).or_default().insert(renamed);
    };
    let shards = resources.planned_shards();
    for shard in &shards {
        if let (Some(lock), Some(name)) = (shard.spec.lock(), &shard.metadata.name) {
            add(&shard.metadata.namespace, Lock::new(lock, name));
        }
    }
    for breaker in &resources.breakers {
        let (guards, namespace) = (Guards::compile([breaker]), &breaker.metadata.namespace);
        let beside = shards.iter().filter(|it| it.metadata.namespace == *namespace).map(|it| it.spec.lock());
        for lock in beside.chain([None]).filter_map(|shard_lock| guards.shadow_lock(shard_lock)) {
            add(namespace, lock);
        }
    }
    locks
}

impl LockResource {
    fn rules(self, names: &BTreeSet<String>) -> [Value; 2] {
        let (group, resource) = match self {
            Self::Leases => ("coordination.k8s.io", "leases"),
            Self::Configmaps => ("", "configmaps"),
            Self::Endpoints => ("", "endpoints"),
        };
        [
            json!({"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": ["get", "update", "patch"]}),
            // RBAC cannot restrict a create by name.
            json!({"apiGroups": [group], "resources": [resource], "verbs": ["create"]}),
        ]
    }
}

fn binding(role: &Value, namespace: Option<&String>, account: &str) -> Result<Value> {
    ensure!(
        namespace.is_some(),
        "the policy names no namespace, so give the account's: --service-account NAMESPACE:{account}"
    );
    Ok(json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "RoleBinding",
        "metadata": role,
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": role["name"]},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": account}],
    }))
}
