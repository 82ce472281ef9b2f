//! Validates a ShardingConfig's `controller`, which names the operator's leader locks.

use ctrlmesh_api::resource::{LeaderElectionSpec, LockSpec, names};
use ctrlmesh_api::spelling::closest;
use ctrlmesh_wire::problem::FieldReporter;
use ctrlmesh_wire::selector::is_dns_subdomain;

use super::{LockNames, LockResource, MAX_LOCKS};

const MAX_NAME: usize = 253;
const BUILTIN: [&str; 3] = ["leases", "configmaps", "endpoints"];

/// Reports the problems of `controller`, at `at`. `shard` is the longest name of a shard that will use it.
pub fn validate(controller: &LeaderElectionSpec, shard: &str, at: &mut FieldReporter<'_>) {
    if let Some(name) = controller.leader_election_name.as_deref().filter(|it| !it.is_empty()) {
        let at = &mut at.child("leaderElectionName");
        if name.contains('*') {
            at.error(format!("{name:?} is not a valid name; put a pattern in controller.locks"));
        } else {
            check_name(&LockSpec::named(name), shard, at);
        }
    }
    if controller.locks.len() > MAX_LOCKS {
        at.child("locks").error(format!("has over {MAX_LOCKS} entries; use a name that ends in \"*\""));
    }
    for (index, spec) in controller.locks.iter().enumerate() {
        let at = &mut at.item("locks", index);
        check_name(spec, shard, &mut at.child("name"));
        if let Some(namespace) = &spec.namespace {
            names::check_namespace(namespace, &mut at.child("namespace"));
            if spec.plural() == Some("clusterkopfpeerings") {
                at.child("namespace").error("a ClusterKopfPeering is in no namespace; remove this field");
            }
        }
        check_resource(spec, &mut at.child("resource"));
    }
}

fn check_name(spec: &LockSpec, shard: &str, at: &mut FieldReporter<'_>) {
    let name = &spec.name;
    // A pattern is sound if it matches some valid name.
    let example = name.strip_suffix('*').map_or_else(|| name.clone(), |prefix| format!("{prefix}a"));
    if name.is_empty() {
        at.error("is required");
    } else if name == "*" && spec.namespace.is_none() {
        at.error(
            "\"*\" would also rename the Leases of nodes and other programs; give a prefix or a namespace",
        );
    } else if !is_dns_subdomain(&example) {
        at.error(format!(
            "{name:?} is not a valid name; use lower-case letters, digits, '-' and '.', and '*' only to end a pattern"
        ));
    } else if LockNames::new(&example, shard).renamed.len() > MAX_NAME {
        at.error(format!("with the shard's name added it is over {MAX_NAME} characters; shorten either"));
    }
}

fn check_resource(spec: &LockSpec, at: &mut FieldReporter<'_>) {
    let (Some(text), Some(plural)) = (&spec.resource, spec.plural()) else { return };
    let is_custom =
        matches!(LockResource::new(spec.group().unwrap_or_default(), plural), LockResource::Custom(_));
    let known = BUILTIN.into_iter().chain(["kopfpeerings", "clusterkopfpeerings"]);
    let meant = closest(&plural.to_ascii_lowercase(), known.clone()).filter(|it| *it != plural);
    if !is_dns_subdomain(text) || spec.group().is_none() && meant.is_some() {
        let fix = meant
            .map_or("write it like leases, or like locks.example.com".to_owned(), |it| format!("use {it:?}"));
        at.error(format!("{text:?} is not a resource's plural name; {fix}"));
    } else if is_custom && spec.group().is_some_and(names::is_builtin_group) {
        at.error(format!(
            "a lock cannot be kept in {text:?}; use {}, or a custom resource",
            BUILTIN.join(", ")
        ));
    }
}
