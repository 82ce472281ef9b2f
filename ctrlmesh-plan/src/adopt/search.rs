//! Finds a division under which the shards do what the unsharded operator does, one plan at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{Division, ResourceEvidence};
use crate::compare::{Plan, PlannedChange};
use crate::record::{RefusedBy, WriteKind};

/// The state of the search. Each resource is added at most once and left out at most once, so it ends.
#[derive(Clone, Debug)]
pub struct DivisionSearch {
    current: Division,
    /// The division with the fewest differences so far, and what those are.
    best: Option<(Division, Vec<PlannedChange>)>,
    /// The namespaced resources that have not been added, and so may be.
    addable: BTreeSet<String>,
    /// The resources that have been left out for a plan.
    tried_without: BTreeSet<String>,
}

/// What follows a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SearchStep {
    /// [`DivisionSearch::division`] has changed, and is to be planned.
    PlanAgain,
    /// The division that was planned makes no difference.
    Proven,
    /// No division works, for this reason.
    Unshardable(String),
}

impl DivisionSearch {
    /// A search that begins with `first`.
    pub fn new(first: Division, evidence: &BTreeMap<String, ResourceEvidence>) -> Self {
        let is_divided = |name: &String| first.divided().any(|it| it == name);
        let addable = evidence.iter().filter(|(name, it)| it.is_namespaced && !is_divided(name));
        Self {
            addable: addable.map(|(name, _)| name.clone()).collect(),
            current: first,
            best: None,
            tried_without: BTreeSet::new(),
        }
    }

    /// The division to plan next or, at the end, the result.
    pub fn division(&self) -> &Division {
        &self.current
    }

    /// Takes in the `plan` of [`Self::division`], which must have no uncertainty.
    pub fn step(&mut self, plan: &Plan) -> SearchStep {
        let read_across: Vec<_> = plan
            .reads_outside_shard
            .iter()
            .filter(|(name, _)| self.current.divided().any(|it| it == *name))
            .collect();
        for (name, namespace) in &read_across {
            for division in [&mut self.current].into_iter().chain(self.best.as_mut().map(|it| &mut it.0)) {
                division.set(name, false, format!("a shard read them in {namespace}, which is another's"));
            }
        }
        match read_across.first() {
            Some(_) if self.current.is_of_use() => return SearchStep::PlanAgain,
            Some((name, namespace)) => {
                return self.leave_one_out().unwrap_or_else(|| {
                    SearchStep::Unshardable(format!(
                        "a shard reads {name} in namespace {namespace}, which is another shard's"
                    ))
                });
            }
            None if plan.changes.is_empty() => return SearchStep::Proven,
            None => {}
        }
        if self.best.as_ref().is_none_or(|(_, changes)| plan.changes.len() < changes.len()) {
            self.best = Some((self.current.clone(), plan.changes.clone()));
        }
        // A shard takes the children of other shards' objects for orphans, unless it cannot see them.
        let swept =
            plan.changes.iter().find(|it| is_fenced_delete(it) && self.addable.contains(&it.object.resource));
        if let Some(name) = swept.map(|it| &it.object.resource) {
            self.addable.remove(name);
            self.tried_without.insert(name.clone());
            self.current.set(name, true, "the operator deletes those whose parent it cannot see".to_owned());
            return SearchStep::PlanAgain;
        }
        self.leave_one_out().unwrap_or_else(|| {
            let example = self.best.as_ref().and_then(|(_, changes)| changes.first());
            SearchStep::Unshardable(example.map(describe).unwrap_or_default())
        })
    }

    /// Goes on with the best division less one resource. What the operator reconciles is left out last.
    fn leave_one_out(&mut self) -> Option<SearchStep> {
        let (best, changes) = self.best.as_ref()?;
        let mut names: Vec<_> =
            best.0.iter().filter(|(name, it)| it.is_divided && !self.tried_without.contains(*name)).collect();
        names.sort_by_key(|(_, it)| it.is_reconciled);
        let reason = format!("when they are divided, {}", changes.first().map(describe).unwrap_or_default());
        let (name, without) = names.into_iter().find_map(|(name, _)| {
            let mut without = best.clone();
            without.set(name, false, reason.clone());
            without.is_of_use().then_some((name, without))
        })?;
        self.tried_without.insert(name.clone());
        self.current = without;
        Some(SearchStep::PlanAgain)
    }
}

fn is_fenced_delete(change: &PlannedChange) -> bool {
    change.kind == WriteKind::Delete && change.refusals.iter().any(|it| it.by == RefusedBy::Fence)
}

fn describe(change: &PlannedChange) -> String {
    let object = &change.object;
    match (change.kind, change.fields.first()) {
        (WriteKind::Change, Some(field)) if change.shards_disagree => {
            format!("the shards disagree on {} of {object}", field.path)
        }
        (WriteKind::Change, Some(field)) => format!("a shard would change {} of {object}", field.path),
        (WriteKind::Change, None) => format!("a shard would change {object}"),
        (WriteKind::Create, _) => format!("a shard would create {object}"),
        (WriteKind::Delete, _) => format!("a shard would delete {object}"),
    }
}
