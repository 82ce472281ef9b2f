//! `ctrlmesh rbac`: prints the Roles that the renamed leader locks need.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use ctrlmesh_api::resource::LockSpec;
use ctrlmesh_policy::breaker::BreakerRules;
use ctrlmesh_policy::lock::LeaderLocks;
use ctrlmesh_policy::resources::PolicyResources;
use serde_json::{Value, json};

use crate::files::{self, FileArgs};
use crate::output::{self, ManifestFormat};
use crate::values;

const RBAC: &str = "rbac.authorization.k8s.io";

/// Print the Role that the shards' renamed leader locks need
///
/// Each shard elects its leader under a lock of its own, LOCK---SHARD, and a shadow adds ---dryrun to that. An
/// operator whose Role grants its lock by resourceNames needs the new names granted too.
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh rbac shards.yaml --service-account db-operator | kubectl apply -f -
  ctrlmesh rbac shards.yaml -n kube-system --lock-resource leases,configmaps")]
pub struct RbacCommand {
    #[command(flatten)]
    files: FileArgs,
    /// The namespace of a lock for which the policy gives none [default: the policy's]
    #[arg(short, long, value_parser = values::namespace)]
    namespace: Option<String>,
    /// Also bind the Role to this ServiceAccount; its namespace defaults to the policy's
    #[arg(long, value_name = "[NAMESPACE:]NAME", value_parser = values::account)]
    service_account: Option<(Option<String>, String)>,
    /// What the operator keeps a lock in, where the policy does not say
    #[arg(long, value_name = "RESOURCE", value_delimiter = ',', default_value = "leases")]
    lock_resource: Vec<LockResourceArg>,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: ManifestFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LockResourceArg {
    Leases,
    Configmaps,
    Endpoints,
}

/// Identifies one Role: the operator's namespace and the lock's namespace, if the policy gives them, and the lock's
/// name.
type RoleKey = (Option<String>, Option<String>, String);
/// A lock's new names, by the group and plural of its resource. The key is `None` if the policy does not give the
/// resource.
type RenamedLocksByResource = BTreeMap<Option<(String, String)>, BTreeSet<String>>;

impl RbacCommand {
    pub fn run(self) -> Result<ExitCode> {
        let locks = renamed_locks(&files::resources(&self.files.paths())?);
        ensure!(
            !locks.is_empty(),
            "no lock is renamed, so no Role is needed; a shard names its locks in spec.controller"
        );
        let mut objects = Vec::new();
        for ((home, given, lock), renamed) in &locks {
            let namespace = given.as_ref().or(self.namespace.as_ref()).or(home.as_ref());
            // Operators of several namespaces may keep their locks in one.
            let prefix = home.as_ref().filter(|_| namespace != home.as_ref()).map(|home| format!("{home}:"));
            let mut metadata = json!({"name": format!("ctrlmesh:{}{lock}", prefix.unwrap_or_default())});
            if let Some(namespace) = namespace {
                metadata["namespace"] = json!(namespace);
            }
            let rules = self.rules(renamed, lock.ends_with('*'));
            objects.push(json!({"apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": metadata, "rules": rules}));
            if let Some((given, account)) = &self.service_account {
                objects.push(binding(&metadata, given.as_ref().or(home.as_ref()), account)?);
            }
        }
        output::print_manifests(&objects, self.output)?;
        Ok(ExitCode::SUCCESS)
    }

    fn rules(&self, renamed: &RenamedLocksByResource, is_pattern: bool) -> Vec<Value> {
        let mut rules = Vec::new();
        for (given, names) in renamed {
            let resources: Vec<(&str, &str)> = match given {
                Some((group, plural)) => vec![(group, plural)],
                None => self.lock_resource.iter().map(|it| it.group_and_plural()).collect(),
            };
            for (group, plural) in resources {
                let rule =
                    |verbs: &[&str]| json!({"apiGroups": [group], "resources": [plural], "verbs": verbs});
                let mut by_name = rule(&["get", "update", "patch"]);
                // RBAC has no patterns, and cannot restrict a create by name.
                if !is_pattern {
                    by_name["resourceNames"] = json!(names);
                }
                rules.extend([by_name, rule(&["create"])]);
            }
        }
        rules
    }
}

fn renamed_locks(resources: &PolicyResources) -> BTreeMap<RoleKey, RenamedLocksByResource> {
    let mut roles = BTreeMap::<RoleKey, RenamedLocksByResource>::new();
    let mut add = |home: &Option<String>, locks: &LeaderLocks| {
        for (spec, lock) in locks.renamed() {
            let role = roles.entry((home.clone(), spec.namespace.clone(), lock.name)).or_default();
            role.entry(resource_of(spec)).or_default().insert(lock.renamed);
        }
    };
    let shards = resources.planned_shards();
    let shards: Vec<_> = (shards.iter().map(|it| (&it.metadata, it.spec.locks())))
        .map(|(it, specs)| {
            (&it.namespace, LeaderLocks::of_shard(it.name.as_deref().unwrap_or_default(), specs, ""))
        })
        .collect();
    shards.iter().for_each(|(home, locks)| add(home, locks));
    for breaker in &resources.breakers {
        let (rules, home) = (BreakerRules::compile([breaker]), &breaker.metadata.namespace);
        let beside = shards.iter().filter(|(it, _)| *it == home).map(|(_, locks)| locks.clone());
        beside.chain([LeaderLocks::default()]).for_each(|of_shard| add(home, &rules.locks(of_shard)));
    }
    roles
}

fn resource_of(spec: &LockSpec) -> Option<(String, String)> {
    Some((spec.group().unwrap_or("*").to_owned(), spec.plural()?.to_owned()))
}

impl LockResourceArg {
    fn group_and_plural(self) -> (&'static str, &'static str) {
        match self {
            Self::Leases => ("coordination.k8s.io", "leases"),
            Self::Configmaps => ("", "configmaps"),
            Self::Endpoints => ("", "endpoints"),
        }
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
