//! What a ShardingConfig's status says of the labels that it asks for.

use std::collections::BTreeMap;

use ctrlmesh_api::resource::names::{ANY, ResourcePattern};
use ctrlmesh_api::resource::{LabelledResource, ShardingConfig};
use ctrlmesh_wire::group_resource::GroupResource;

use crate::conditions::ConditionFailure;

/// The progress of each resource that the manager may label. It is `None` until this leader has read the stored
/// state.
pub type LabellingProgressByResource = BTreeMap<GroupResource, Option<LabellingProgress>>;

/// The progress of labelling one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabellingProgress {
    /// The `resourceVersion` from which on the labels are right. It is set once the backfill is complete.
    pub since: Option<u64>,
    /// How many objects this leader has labelled in a backfill that is not yet complete.
    pub written: u64,
    /// The last error, unless there has been a success since.
    pub error: Option<String>,
}

/// `config`'s `status.labelled`, and the reason and message of the condition `Labelled`, if that is false.
/// `None` if the status must stay as it is, because too little is known yet.
pub(crate) fn status_of(
    config: &ShardingConfig,
    labelling: &LabellingProgressByResource,
) -> Option<(Vec<LabelledResource>, Option<ConditionFailure>)> {
    let (mut labelled, mut failures) = (Vec::new(), Vec::new());
    let targets = config.spec.to_label();
    for (resource, progress) in labelling.iter().filter(|(it, _)| targets.iter().any(|target| target.is(it)))
    {
        let LabellingProgress { since, written, error } = progress.as_ref()?;
        labelled.extend(
            since.map(|since| LabelledResource { resource: resource.to_string(), since: since.to_string() }),
        );
        match (error, since) {
            (Some(error), _) => failures.push(("CannotLabel", format!("{resource}: {error}"))),
            (None, None) => failures.push(("Backfilling", format!("{resource}: {written} labelled so far"))),
            (None, Some(_)) => {}
        }
    }
    for target in targets.iter().filter(|target| !labelling.keys().any(|it| target.is(it))) {
        let message = format!("{}: add it to the chart's labelling.resources", qualified_name(target));
        failures.push(("NotAllowed", message));
    }
    if targets.is_empty() {
        failures.push(("NoResources", "its limits name no namespaced resource".to_owned()));
    }
    // A reason that needs a person to act is reported ahead of one that only needs time.
    let reason = failures.iter().map(|(reason, _)| *reason).min_by_key(|it| *it == "Backfilling");
    let message = failures.into_iter().map(|(_, message)| message).collect::<Vec<_>>().join("; ");
    Some((labelled, reason.map(|reason| (reason, message))))
}

fn qualified_name(target: &ResourcePattern) -> String {
    match target.group.as_str() {
        "" | ANY => target.resource.clone(),
        group => format!("{}.{group}", target.resource),
    }
}
