//! Compares the candidate's shadows with the control's, and makes a plan of what only the candidate would do.

mod noise;
mod outcome;
mod plan;
#[cfg(test)]
mod tests;
mod uncertainty;

use std::collections::{BTreeMap, BTreeSet};

use ctrlmesh_api::resource::ShardingConfig;

use self::noise::{Control, Difference};
use crate::record::{FieldChange, RecordedWrite, WriteKind, WrittenObjectKey};

pub use outcome::{ShadowOutcome, ShadowOutcomes};
pub use plan::{
    Plan, PlanCounts, PlanVerdict, PlannedChange, PlannedField, PlannedRefusal, Uncertainty, UncertaintyCause,
};

/// How many things one note names.
const MAX_NAMED: usize = 5;

impl ShadowOutcomes {
    /// Whether the two groups differ in something that today's operator might do differently each time.
    pub fn needs_second_control(&self) -> bool {
        let control = Control::new(&self.control, &[]);
        let is_settled = self.control.iter().chain(&self.candidate).all(|it| it.failure.is_none());
        is_settled
            && control
                .by_object(&self.candidate)
                .iter()
                .any(|(key, writes)| control.difference(key, writes).may_be_random)
    }

    /// The plan. `shards` are those of the changed operator.
    pub fn plan(&self, shards: &[ShardingConfig]) -> Plan {
        let control = Control::new(&self.control, &self.second_control);
        let mut plan = Plan { uncertainties: self.uncertainties(shards), ..Plan::default() };
        let (written, mut random) = (control.by_object(&self.candidate), BTreeSet::new());
        for (key, writes) in &written {
            let difference = control.difference(key, writes);
            random
                .extend(difference.random_fields.iter().map(|path| format!("{path} of {}", key.0.resource)));
            match planned_change(key, writes, difference) {
                Some(change) => plan.changes.push(change),
                None => plan.left_out += 1,
            }
        }
        let omitted = control.objects().filter(|key| !written.contains_key(key)).map(|key| key.0.to_string());
        let denied: BTreeSet<_> =
            self.control.iter().flat_map(|it| it.recording.progress.denied_reads.clone()).collect();
        plan.notes.extend(
            [
                note("These differ from run to run, and were not compared", random),
                note("Only today's operator would write to these", omitted),
                note("What today's operator goes without", denied),
            ]
            .into_iter()
            .flatten(),
        );
        for recording in self.candidate.iter().map(|it| &it.recording) {
            for (host, is_refused) in &recording.outside_calls {
                *plan.outside_calls.entry(host.clone()).or_default() |= is_refused;
            }
            plan.reads_outside_shard.extend(recording.reads_outside_shard.clone());
        }
        plan
    }
}

/// A sentence with the first few of `items`, if there are any.
pub fn note(introduction: &str, items: impl IntoIterator<Item = String>) -> Option<String> {
    let mut items = items.into_iter();
    let mut named: Vec<_> = items.by_ref().take(MAX_NAMED).collect();
    named.extend(Some(items.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
    (!named.is_empty()).then(|| format!("{introduction}: {}.", named.join(", ")))
}

/// `None` if today's operator does all of it too.
fn planned_change(
    (object, kind): &(WrittenObjectKey, WriteKind),
    writes: &[(&ShadowOutcome, &RecordedWrite)],
    difference: Difference<'_>,
) -> Option<PlannedChange> {
    if difference.fields.is_empty() && difference.dropped_fields.is_empty() && !difference.is_new {
        return None;
    }
    let dropped = difference.dropped_fields.iter().map(|it| PlannedField {
        path: it.path.clone(),
        before: it.after.as_ref().map(|it| it.shown.clone()),
        after: vec![None],
        excerpt: None,
    });
    let fields: Vec<_> =
        difference.fields.values().filter_map(|it| planned_field(it)).chain(dropped).collect();
    let changes_template = fields.iter().any(|it| it.path.starts_with("spec.template."));
    let is_applied = |write: &RecordedWrite| changes_template && write.refusal.is_none();
    let mut refusals = BTreeMap::<_, PlannedRefusal>::new();
    for (shadow, refusal) in
        writes.iter().filter_map(|(shadow, write)| Some((shadow, write.refusal.as_ref()?)))
    {
        let first =
            || PlannedRefusal { by: refusal.by, message: refusal.message.clone(), shards: Vec::new() };
        refusals.entry(refusal.by).or_insert_with(first).shards.extend(shadow.shard.clone());
    }
    let mut shards: Vec<_> = writes.iter().filter_map(|(shadow, _)| shadow.shard.clone()).collect();
    shards.dedup();
    Some(PlannedChange {
        object: object.clone(),
        kind: *kind,
        shards_disagree: shards.len() > 1 && fields.iter().any(|it| it.after.len() > 1),
        restarts_pods: writes
            .iter()
            .filter(|(_, it)| is_applied(it))
            .map(|(_, it)| it.pods)
            .max()
            .unwrap_or_default(),
        refusals: refusals.into_values().collect(),
        shards,
        fields,
    })
}

/// One field, with each value that some shadow gives it.
fn planned_field(changes: &[&FieldChange]) -> Option<PlannedField> {
    let first = changes.first()?;
    let mut values: Vec<&FieldChange> = Vec::new();
    for change in changes {
        if values.iter().all(|it| it.after != change.after) {
            values.push(change);
        }
    }
    Some(PlannedField {
        path: first.path.clone(),
        before: first.before.clone(),
        excerpt: first.excerpt.clone().filter(|_| values.len() == 1),
        after: values.iter().map(|it| it.after.as_ref().map(|it| it.shown.clone())).collect(),
    })
}
