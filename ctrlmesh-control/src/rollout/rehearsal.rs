//! A rollout's optional first step: a plan of the new revision, which may hold the rollout for approval.

use ctrlmesh_api::resource::{RehearsalResult, RehearsalSpec, RehearsalStatus};
use ctrlmesh_plan::compare::Plan;

/// What stands for the shard in the command that approves a rehearsal.
pub const REHEARSAL: &str = "rehearsal";
const MAX_REASON_BYTES: usize = 512;

/// The status that `plan`, or the failure to make one, comes to. It has counts and no differences, since more people
/// may read a status than may port-forward to a shadow.
pub fn conclude_rehearsal(spec: &RehearsalSpec, plan: Result<&Plan, String>) -> RehearsalStatus {
    let counts = plan.as_ref().map(|it| it.counts()).unwrap_or_default();
    let [create, change, delete] =
        [counts.create, counts.change, counts.delete].map(|it| it.try_into().unwrap_or(u32::MAX));
    let total = counts.create + counts.change + counts.delete;
    let uncertainty = |plan: &Plan| Some(plan.uncertainties.first()?.cause.summary().to_owned());
    let mut reason = match plan.map_or_else(Some, uncertainty) {
        Some(why) => Some(format!("it cannot tell what the revision would do: {why}")),
        None if delete > 0 => Some("the revision would delete objects".to_owned()),
        None => (spec.max_changes.filter(|most| total > *most as usize))
            .map(|most| format!("the revision would create or change more than {most} objects")),
    };
    reason.iter_mut().for_each(|it| it.truncate(it.floor_char_boundary(MAX_REASON_BYTES)));
    let result = if reason.is_some() { RehearsalResult::Held } else { RehearsalResult::Passed };
    RehearsalStatus { result, create, change, delete, reason }
}

#[cfg(test)]
mod tests {
    use ctrlmesh_plan::compare::{PlannedChange, UncertaintyCause};
    use ctrlmesh_plan::record::WriteKind::{self, *};

    use super::*;

    fn plan(kinds: &[WriteKind]) -> Plan {
        Plan {
            changes: kinds.iter().map(|&kind| PlannedChange { kind, ..Default::default() }).collect(),
            ..Plan::default()
        }
    }

    #[test]
    fn a_delete_or_too_many_changes_hold_the_rollout() {
        for (kinds, max_changes, is_held) in [
            (&[][..], Some(0), false),
            (&[Create, Change], None, false),
            (&[Create, Change], Some(2), false),
            (&[Create, Change], Some(1), true),
            (&[Delete], Some(100), true),
        ] {
            let status =
                conclude_rehearsal(&RehearsalSpec { max_changes, ..Default::default() }, Ok(&plan(kinds)));
            assert_eq!(status.result == RehearsalResult::Held, is_held, "{kinds:?} under {max_changes:?}");
            assert_eq!((status.create + status.change + status.delete) as usize, kinds.len());
        }
    }

    #[test]
    fn no_data_holds_it_too_and_nothing_is_quoted() {
        let unsure = Plan {
            uncertainties: vec![UncertaintyCause::OutsideCall.because("db:5432".to_owned())],
            ..Plan::default()
        };
        let status = conclude_rehearsal(&RehearsalSpec::default(), Ok(&unsure));
        assert_eq!(
            status.reason.unwrap(),
            "it cannot tell what the revision would do: a call to an outside host was refused"
        );
        assert_eq!(
            conclude_rehearsal(&RehearsalSpec::default(), Err("forbidden".into())).result,
            RehearsalResult::Held
        );
    }
}
