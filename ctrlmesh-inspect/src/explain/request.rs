//! Explains one Kubernetes request, in each shard and for each group of pods.

use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_policy::CompiledPolicy;
use ctrlmesh_policy::assignment::ShardAssignment;
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_policy::shard::{ResourceScope, ServerSideFilter, Shard};
use ctrlmesh_wire::group_resource::GroupResource;
use ctrlmesh_wire::problem::ValidationProblems;
use ctrlmesh_wire::request::Verb;
use kube::ResourceExt;

use super::pod_groups::{describe, pod_groups};
use super::question::RequestToExplain;
use super::result::{ExplainResult, PodGroupExplanation, ShardExplanation, ShardVisibility};
use super::write::PASSES;
use crate::explain::{by_object, write};

/// Explains `question` under valid `resources`: for `pod`, or else for all the pods that they select.
pub fn explain(
    resources: &PolicyResources,
    question: &RequestToExplain,
    pod: Option<&PodIdentity>,
) -> Result<ExplainResult, ValidationProblems> {
    let mut answer = ExplainResult {
        request: question.request.to_string(),
        notes: vec![],
        shards: vec![],
        pod_groups: vec![],
    };
    let concerns_pod =
        |it: &ShardingConfig| pod.is_none_or(|pod| it.namespace().is_none_or(|it| it == pod.namespace));
    for mut shard in resources.planned_shards().into_iter().filter(concerns_pod) {
        let home = shard.namespace().or(pod.map(|pod| pod.namespace.clone())).unwrap_or_default();
        shard.spec.claimed = resources.claimed_beside(&shard);
        answer.shards.push(in_shard(&shard, &home, question));
    }
    answer.shards.sort_by_key(|it| (it.holds, it.write));

    for (pods, example) in pod_groups(resources, pod) {
        let policy = CompiledPolicy::compile(resources, &example)?;
        let lock =
            policy.breakers.locks(policy.assignment.locks(&example.namespace)).presumed(&question.request);
        let explanation = policy.breakers.explain(&question.request, lock.as_ref());
        let is_exempt = lock.is_some() && !question.request.is_lease();
        let faults = if is_exempt { Vec::new() } else { policy.faults.explain(&question.request) };
        if !(explanation.rules.is_empty() && explanation.notes.is_empty() && faults.is_empty()) {
            answer.pod_groups.push(PodGroupExplanation { pods, explanation, faults });
        }
        if pod.is_some() {
            answer.notes = notes(resources, &example, &policy.assignment);
        }
    }
    Ok(answer)
}

/// Says which shard `pod` holds, and which CircuitBreakers do not apply to it.
fn notes(resources: &PolicyResources, pod: &PodIdentity, assignment: &ShardAssignment) -> Vec<String> {
    let shard = match assignment {
        ShardAssignment::Unsharded => "this pod is not sharded, so it sees everything".to_owned(),
        ShardAssignment::Shard { name, .. } => format!("this pod holds the shard {name}"),
        ShardAssignment::Undecided(reason) => format!("every request of this pod is refused: {reason}"),
    };
    let idle = resources.breakers.iter().filter(|it| !resources.breakers_for(pod).any(|used| used == *it));
    let idle = idle.map(|it| {
        let why = if it.is_disabled() { "is switched off" } else { "does not select this pod" };
        format!("CircuitBreaker {} {why}", it.name_any())
    });
    [shard].into_iter().chain(idle).collect()
}

/// Explains the request in the shard `config`, whose pods run in the namespace `home`.
fn in_shard(config: &ShardingConfig, home: &str, question: &RequestToExplain) -> ShardExplanation {
    let RequestToExplain { request, scope, controllers } = question;
    let shard = Shard::new(&config.name_any(), &config.spec, home);
    let mut view = shard.view(request);
    view.set_scope(*scope);
    let is_pinned =
        !request.namespace.is_empty() || (*scope == ResourceScope::Cluster && !request.name.is_empty());
    let by_key = match (view.has_foreign_objects(), is_pinned) {
        (false, _) => ShardVisibility::All,
        (true, false) => ShardVisibility::Some,
        (true, true) if view.divides_objects() && *scope == ResourceScope::Namespaced => {
            by_object::visibility(&view, question)
        }
        (true, true) if view.sees(&request.namespace, &request.name) => ShardVisibility::All,
        (true, true) => ShardVisibility::None,
    };
    let labels = view.label_selector().filter(|_| by_key != ShardVisibility::None);
    let holds = if labels.is_some() { ShardVisibility::Some } else { by_key };

    let lock = shard.locks().presumed(request).map(|it| it.lock);
    let name = by_object::deciding_name(&shard, question);
    let write =
        (request.is_write() && lock.is_none()).then(|| write::verdict(&shard, request, &name, by_key));
    let mut effect = match (request.verb, holds) {
        _ if lock.as_ref().is_some_and(|it| !it.is_renamed()) => {
            "this is kopf's peering, in which the peers of other shards are hidden".to_owned()
        }
        _ if let Some(lock) = lock => format!("this is the leader lock, which is renamed {}", lock.renamed),
        _ if let Some((_, effect)) = write => effect.to_owned(),
        (_, ShardVisibility::All) => PASSES.to_owned(),
        (Verb::List | Verb::Watch, ShardVisibility::None) => "the reply has no objects".to_owned(),
        (Verb::List | Verb::Watch, _) => "the reply has only the shard's objects".to_owned(),
        _ => "a get is never filtered, but a cache has only the shard's objects".to_owned(),
    };
    if let Some(labels) = labels {
        effect += &format!("; the shard has the objects labelled {labels}");
    }
    if write.is_some() && controllers.is_empty() && shard.needs_controllers(request) {
        effect += "; if it has a controller, name that with --controller";
    }
    let resource = GroupResource::of(request);
    if matches!(request.verb, Verb::List | Verb::Watch)
        && ServerSideFilter::suits_builtin(request) != Some(false)
        && let Some(source) =
            view.server_side_filter((config.spec.labels(&resource) && request.cluster.is_home()).then_some(0))
    {
        effect += &format!("; {}", source.describe());
    }
    if config.spec.webhook.is_some()
        && request.is_write()
        && request.cluster.is_home()
        && holds != ShardVisibility::None
    {
        effect += match view.is_seen_by_all(&request.namespace, &request.name, controllers.first()) {
            true => "; its admission webhook is answered by whichever pod is called",
            false => "; its admission webhook is answered by a ready pod of this shard",
        };
    }
    let write = write.map(|(verdict, _)| verdict);
    ShardExplanation {
        holds,
        write,
        name: config.name_any(),
        pods: describe(config.spec.selector.as_ref()),
        effect,
    }
}
