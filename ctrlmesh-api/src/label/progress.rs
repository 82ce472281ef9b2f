//! What a ShardingConfig's status says of the labels that it asks for.

use std::collections::BTreeMap;

use super::GroupResource;
use crate::manage::Fault;
use crate::resource::names::{ANY, Target};
use crate::resource::{Labelled, ShardingConfig};

/// Each resource that the manager may label. `None` until this leader has read the ledger.
pub type Labelling = BTreeMap<GroupResource, Option<Progress>>;

/// How one resource's labelling goes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Set once the backfill is complete.
    pub since: Option<u64>,
    /// How many objects this leader has labelled, while it is not.
    pub written: u64,
    /// What went wrong last, unless it has gone well since.
    pub error: Option<String>,
}

impl ShardingConfig {
    /// Its `status.labelled`, and the reason and message of the condition `Labelled`, if that is false.
    /// `None` if the status must stay as it is, because too little is known yet.
    pub(crate) fn labelling(&self, labelling: &Labelling) -> Option<(Vec<Labelled>, Option<Fault>)> {
        let (mut labelled, mut faults) = (Vec::new(), Vec::new());
        let targets = self.spec.to_label();
        for (resource, progress) in
            labelling.iter().filter(|(it, _)| targets.iter().any(|target| it.is(target)))
        {
            let Progress { since, written, error } = progress.as_ref()?;
            labelled.extend(
                since.map(|since| Labelled { resource: resource.to_string(), since: since.to_string() }),
            );
            match (error, since) {
                (Some(error), _) => faults.push(("CannotLabel", format!("{resource}: {error}"))),
                (None, None) => {
                    faults.push(("Backfilling", format!("{resource}: {written} labelled so far")))
                }
                (None, Some(_)) => {}
            }
        }
        for target in targets.iter().filter(|target| !labelling.keys().any(|it| it.is(target))) {
            let message = format!("{}: add it to the chart's labelling.resources", spelled(target));
            faults.push(("NotAllowed", message));
        }
        if targets.is_empty() {
            faults.push(("NoResources", "its limits name no namespaced resource".to_owned()));
        }
        // What needs a person comes before what needs only time.
        let reason = faults.iter().map(|(reason, _)| *reason).min_by_key(|it| *it == "Backfilling");
        let message = faults.into_iter().map(|(_, message)| message).collect::<Vec<_>>().join("; ");
        Some((labelled, reason.map(|reason| (reason, message))))
    }

    /// The resources whose labels its agents may rely on, each with the version from which on.
    pub(crate) fn labelled(&self) -> Vec<(GroupResource, u64)> {
        let listed = self.status.iter().flat_map(|status| &status.labelled);
        let listed = listed.filter_map(|it| Some((it.resource.parse().ok()?, it.since.parse().ok()?)));
        // An edit that undoes the filter takes effect also while the manager is down.
        listed.filter(|(resource, _)| self.spec.labels(resource)).collect()
    }
}

fn spelled(target: &Target) -> String {
    match target.group.as_str() {
        "" | ANY => target.resource.clone(),
        group => format!("{}.{group}", target.resource),
    }
}
