//! `ctrlmesh explain`: says what a policy would do with one request.
//!
//! The answers come from the same compiled shards and breaker rules that the agent uses.

mod outbound;
mod question;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeMap;

use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_policy::Policy;
use ctrlmesh_policy::assignment::Assignment;
use ctrlmesh_policy::breaker::Explanation;
use ctrlmesh_policy::fault::Threat;
use ctrlmesh_policy::resources::Resources;
use ctrlmesh_policy::shard::{Scope, Shard, Source};
use ctrlmesh_wire::group_resource::GroupResource;
use ctrlmesh_wire::problem::Problems;
use ctrlmesh_wire::request::Verb;
use ctrlmesh_wire::selector::{LabelSelector, Operator};
use kube::ResourceExt;
use serde::Serialize;

pub use outbound::{OutboundQuestion, explain_outbound};
pub use question::Question;
pub use write::WriteVerdict;

const PASSES: &str = "sharding lets it pass";

/// What `ctrlmesh explain` says of one request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Answer {
    /// The request, as it was understood.
    pub request: String,
    /// Remarks on the request as a whole, such as the shard of the pod that was asked about.
    pub notes: Vec<String>,
    /// Every shard, those that hold the objects first.
    pub shards: Vec<InShard>,
    /// What the CircuitBreakers and FaultInjections do, for each set of pods in which they do something.
    pub guards: Vec<ForPods>,
}

/// What becomes of the request in one shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct InShard {
    /// How many of the request's objects are in the shard.
    pub holds: Share,
    /// The ShardingConfig's name.
    pub name: String,
    /// The pods that hold the shard, as a label selector.
    pub pods: String,
    /// What the fence does with the request, if it is a write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write: Option<WriteVerdict>,
    /// What happens when one of those pods makes the request.
    pub effect: String,
}

/// How many of the objects that a request can be about a shard sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Share {
    /// The shard sees every one.
    All,
    /// Whether the shard sees one depends on the object.
    Some,
    /// The shard sees none.
    None,
}

/// What the CircuitBreakers and FaultInjections of one group of pods do with the request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ForPods {
    /// A description of the pods.
    pub pods: String,
    /// The breaker rules that apply in those pods, and why.
    #[serde(flatten)]
    pub explanation: Explanation,
    /// The faults that would be injected into the request there, ahead of any rule.
    pub faults: Vec<Threat>,
}

/// Explains `question` under valid `resources`: for `pod`, or else for all the pods that they select.
pub fn explain(
    resources: &Resources,
    question: &Question,
    pod: Option<&PodIdentity>,
) -> Result<Answer, Problems> {
    let mut answer =
        Answer { request: question.request.to_string(), notes: vec![], shards: vec![], guards: vec![] };
    let concerns_pod =
        |it: &ShardingConfig| pod.is_none_or(|pod| it.namespace().is_none_or(|it| it == pod.namespace));
    for mut shard in resources.planned_shards().into_iter().filter(concerns_pod) {
        let home = shard.namespace().or(pod.map(|pod| pod.namespace.clone())).unwrap_or_default();
        shard.spec.claimed = resources.claimed_beside(&shard);
        answer.shards.push(in_shard(&shard, &home, question));
    }
    answer.shards.sort_by_key(|it| (it.holds, it.write));

    for (pods, example) in audiences(resources, pod) {
        let policy = Policy::compile(resources, &example)?;
        let lock =
            policy.guards.locks(policy.assignment.locks(&example.namespace)).presumed(&question.request);
        let explanation = policy.guards.explain(&question.request, lock.as_ref());
        let is_exempt = lock.is_some() && !question.request.is_lease();
        let faults = if is_exempt { Vec::new() } else { policy.faults.threats(&question.request) };
        if !(explanation.rules.is_empty() && explanation.notes.is_empty() && faults.is_empty()) {
            answer.guards.push(ForPods { pods, explanation, faults });
        }
        if pod.is_some() {
            answer.notes = notes(resources, &example, &policy.assignment);
        }
    }
    Ok(answer)
}

/// Says which shard `pod` holds, and which CircuitBreakers do not apply to it.
fn notes(resources: &Resources, pod: &PodIdentity, assignment: &Assignment) -> Vec<String> {
    let shard = match assignment {
        Assignment::Unsharded => "this pod is not sharded, so it sees everything".to_owned(),
        Assignment::Shard { name, .. } => format!("this pod holds the shard {name}"),
        Assignment::Undecided(reason) => format!("every request of this pod is refused: {reason}"),
    };
    let idle = resources.breakers.iter().filter(|it| !resources.breakers_for(pod).any(|used| used == *it));
    let idle = idle.map(|it| {
        let why = if it.is_disabled() { "is switched off" } else { "does not select this pod" };
        format!("CircuitBreaker {} {why}", it.name_any())
    });
    [shard].into_iter().chain(idle).collect()
}

/// Explains the request in the shard `config`, whose pods run in the namespace `home`.
fn in_shard(config: &ShardingConfig, home: &str, Question { request, scope }: &Question) -> InShard {
    let shard = Shard::new(&config.name_any(), &config.spec, home);
    let mut view = shard.view(request);
    view.set_scope(*scope);
    let is_pinned = !request.namespace.is_empty() || (*scope == Scope::Cluster && !request.name.is_empty());
    let by_key = match (view.has_foreign_objects(), is_pinned) {
        (false, _) => Share::All,
        (true, false) => Share::Some,
        (true, true) if view.sees(&request.namespace, &request.name) => Share::All,
        (true, true) => Share::None,
    };
    let labels = view.label_selector().filter(|_| by_key != Share::None);
    let holds = if labels.is_some() { Share::Some } else { by_key };

    let lock = shard.locks().presumed(request).map(|it| it.lock);
    let write = (request.is_write() && lock.is_none()).then(|| write::judge(&shard, request, by_key));
    let mut effect = match (request.verb, holds) {
        _ if lock.as_ref().is_some_and(|it| !it.is_renamed()) => {
            "this is kopf's peering, in which the peers of other shards are hidden".to_owned()
        }
        _ if let Some(lock) = lock => format!("this is the leader lock, which is renamed {}", lock.renamed),
        _ if let Some((_, effect)) = write => effect.to_owned(),
        (_, Share::All) => PASSES.to_owned(),
        (Verb::List | Verb::Watch, Share::None) => "the reply has no objects".to_owned(),
        (Verb::List | Verb::Watch, _) => "the reply has only the shard's objects".to_owned(),
        _ => "a get is never filtered, but a cache has only the shard's objects".to_owned(),
    };
    if let Some(labels) = labels {
        effect += &format!("; the shard has the objects labelled {labels}");
    }
    let resource = GroupResource { group: request.group.clone(), plural: request.resource.clone() };
    if matches!(request.verb, Verb::List | Verb::Watch)
        && Source::suits_builtin(request) != Some(false)
        && let Some(source) =
            view.source((config.spec.labels(&resource) && request.cluster.is_empty()).then_some(0))
    {
        effect += &format!("; {}", source.describe());
    }
    if config.spec.webhook.is_some()
        && request.is_write()
        && request.cluster.is_empty()
        && holds != Share::None
    {
        effect += match view.is_shared(&request.namespace, &request.name) {
            true => "; its admission webhook is answered by whichever pod is called",
            false => "; its admission webhook is answered by a ready pod of this shard",
        };
    }
    let write = write.map(|(verdict, _)| verdict);
    InShard { holds, write, name: config.name_any(), pods: describe(config.spec.selector.as_ref()), effect }
}

/// An example pod for each selector that the CircuitBreakers and FaultInjections have, keyed by a description of the
/// pods that it stands for. If a `pod` is given, it is the only one.
fn audiences(resources: &Resources, pod: Option<&PodIdentity>) -> BTreeMap<String, PodIdentity> {
    if let Some(pod) = pod {
        return [("this pod".to_owned(), pod.clone())].into();
    }
    let several = resources.namespaces().len() > 1;
    let breakers = resources
        .breakers
        .iter()
        .filter(|it| !it.is_disabled())
        .map(|it| (it.namespace(), &it.spec.selector));
    let faults =
        resources.faults.iter().filter(|it| !it.is_disabled()).map(|it| (it.namespace(), &it.spec.selector));
    let audiences = breakers.chain(faults).map(|(namespace, selector)| {
        let requirements = selector.iter().flat_map(LabelSelector::requirements);
        let needed = requirements.filter(|it| matches!(it.operator, Operator::In | Operator::Exists));
        let labels = needed.map(|it| (it.key, it.values.into_iter().next().unwrap_or_default())).collect();
        let only_namespace = resources.namespaces().first().filter(|_| !several).map(|it| (*it).to_owned());
        let namespace = namespace.or(only_namespace).unwrap_or_default();
        let mut pods = match describe(selector.as_ref()) {
            selector if selector.is_empty() => "every pod".to_owned(),
            selector => format!("pods with {selector}"),
        };
        if several && !namespace.is_empty() {
            pods += &format!(" in namespace {namespace}");
        }
        (pods, PodIdentity { name: String::new(), namespace, labels })
    });
    audiences.collect()
}

/// Writes `selector` as kubectl takes it.
fn describe(selector: Option<&LabelSelector>) -> String {
    let terms =
        selector.into_iter().flat_map(LabelSelector::requirements).map(|it| match it.values.first() {
            Some(only) if it.operator == Operator::In && it.values.len() == 1 => format!("{}={only}", it.key),
            _ => it.to_string(),
        });
    terms.collect::<Vec<_>>().join(",")
}
