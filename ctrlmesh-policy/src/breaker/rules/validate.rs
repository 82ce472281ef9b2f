//! Validates CircuitBreakers: each on its own, and then those of a namespace together.

use ctrlmesh_api::resource::{CircuitBreaker, WriteMode, keys, title};
use ctrlmesh_wire::problem::{FieldReporter, ValidationProblems};
use ctrlmesh_wire::selector::is_dns_subdomain;
use kube::ResourceExt;

use super::backlog_annotation::validate_backlog;
use super::compile::{compile_rules, compile_traffic_rules};
use super::overlap::warn_of_overlaps;
use crate::lock::{LockNames, SHADOW};
use crate::resources::PolicyResources;

/// Each `perObject` rule has a table of its own, so this limit is what bounds the memory and the state file.
const MAX_PER_OBJECT_RULES: usize = 32;

/// Reports what is wrong with the CircuitBreakers of `resources`.
pub fn validate(resources: &PolicyResources, problems: &mut ValidationProblems) {
    for breaker in &resources.breakers {
        let mut object = problems.on(title(breaker));
        if let Some(reset) = breaker.annotations().get(keys::RESET) {
            validate_backlog(reset, breaker, &mut object.child("metadata.annotations").child(keys::RESET));
        }
        let at = &mut object.child("spec");
        compile_rules(breaker, at);
        compile_traffic_rules(breaker, at);
        validate_lock(breaker, resources, at);
        let per_object = (resources.breakers.iter())
            .filter(|it| it.metadata.namespace == breaker.metadata.namespace && !it.is_disabled())
            .flat_map(|it| &it.spec.rate_limitings)
            .filter(|rule| rule.per_object);
        if breaker.spec.rate_limitings.iter().any(|it| it.per_object)
            && per_object.count() > MAX_PER_OBJECT_RULES
        {
            at.child("rateLimitings").error(format!(
                "a namespace can have {MAX_PER_OBJECT_RULES} perObject rules; give one rule several resourceRules"
            ));
        }
    }
    if !problems.has_errors() {
        warn_of_overlaps(&resources.breakers, problems);
    }
}

fn validate_lock(breaker: &CircuitBreaker, resources: &PolicyResources, spec: &mut FieldReporter<'_>) {
    let at = &mut spec.child("leaderElectionName");
    let lock = breaker.spec.leader_election_name.as_deref();
    if let Some(lock) =
        lock.filter(|it| !is_dns_subdomain(it) || !is_dns_subdomain(&LockNames::new(it, SHADOW).renamed))
    {
        at.error(format!(
            "{lock:?} is not a lock's name; use up to 244 lower-case letters, digits, '-' and '.'"
        ));
    }
    if breaker.spec.writes != WriteMode::DryRun {
        return;
    }
    let mut shards = resources.shards.iter().filter(|it| it.spec.lock().is_some());
    if lock.is_none() && shards.clone().next().is_none() {
        at.warn("is not set, so the lock's writes are dry runs too, and a shadow cannot lead beside a live leader");
    }
    let is_named_like_a_shadow = |name: &str| name.rsplit("---").next() == Some(SHADOW);
    if let Some(shard) = shards.find(|it| {
        is_named_like_a_shadow(&it.name_any()) && it.metadata.namespace == breaker.metadata.namespace
    }) {
        at.error(format!("a shadow would take the lock of {}; rename that ShardingConfig", title(shard)));
    }
}
