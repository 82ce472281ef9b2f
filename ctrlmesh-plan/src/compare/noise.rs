//! Tells what a change does from what today's operator does too.
//!
//! A field is noise if the control gives it the same value, or a time that is as good as the same. If it gives another
//! value, only a second run of the control can tell a real difference from a random one.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::outcome::ShadowOutcome;
use crate::record::{FieldChange, RecordedWrite, WriteKind, WrittenObjectKey};

/// Two times that lie this close were probably both worked out from the present.
const SAME_TIME: SignedDuration = SignedDuration::from_mins(15);

/// The writes of a group of shadows to each object.
type WritesByObject<'a> =
    BTreeMap<(WrittenObjectKey, WriteKind), Vec<(&'a ShadowOutcome, &'a RecordedWrite)>>;

type Writes<'a, 'b> = &'b [(&'a ShadowOutcome, &'a RecordedWrite)];

/// What today's operator does, in one run or two.
pub(super) struct Control<'a> {
    first: WritesByObject<'a>,
    second: WritesByObject<'a>,
    /// The [`name_pattern`] of each object that the first run creates.
    created: BTreeSet<WrittenObjectKey>,
    /// The patterns of the names that differ from run to run.
    random: BTreeSet<WrittenObjectKey>,
}

/// How the candidate's writes to one object differ from the control's.
#[derive(Default)]
pub(super) struct Difference<'a> {
    /// Whether the control makes no such write, or fares differently with it.
    pub is_new: bool,
    /// The fields that are not noise, by path, as each shadow writes them.
    pub fields: BTreeMap<&'a str, Vec<&'a FieldChange>>,
    /// The fields with which only the control creates the object.
    pub dropped_fields: Vec<&'a FieldChange>,
    /// The paths of the fields that are left out because the control differs from itself there.
    pub random_fields: Vec<&'a str>,
    /// Whether a second run of the control might show some of this to be noise.
    pub may_be_random: bool,
}

impl<'a> Control<'a> {
    pub fn new(first: &'a [ShadowOutcome], second: &'a [ShadowOutcome]) -> Self {
        let [in_first, in_second] = [first, second].map(|shadows| {
            let writes = shadows.iter().flat_map(|it| &it.recording.writes);
            BTreeSet::from_iter(writes.filter(|it| it.kind == WriteKind::Create).map(|it| &it.object))
        });
        let only_first: BTreeSet<_> = in_first.difference(&in_second).map(|it| name_pattern(it)).collect();
        let only_second: BTreeSet<_> = in_second.difference(&in_first).map(|it| name_pattern(it)).collect();
        let mut control = Self {
            first: BTreeMap::new(),
            second: BTreeMap::new(),
            created: in_first.iter().map(|it| name_pattern(it)).collect(),
            random: &only_first & &only_second,
        };
        (control.first, control.second) = (control.by_object(first), control.by_object(second));
        control
    }

    /// The writes of `shadows`. Objects whose names differ only in a random part count as one.
    pub fn by_object(&self, shadows: &'a [ShadowOutcome]) -> WritesByObject<'a> {
        let mut objects = WritesByObject::new();
        for shadow in shadows {
            for write in &shadow.recording.writes {
                let pattern = (write.kind == WriteKind::Create).then(|| name_pattern(&write.object));
                let object =
                    pattern.filter(|it| self.random.contains(it)).unwrap_or_else(|| write.object.clone());
                objects.entry((object, write.kind)).or_default().push((shadow, write));
            }
        }
        objects
    }

    /// The objects that the first run writes to.
    pub fn objects(&self) -> impl Iterator<Item = &(WrittenObjectKey, WriteKind)> {
        self.first.keys()
    }

    pub fn difference(&self, key: &(WrittenObjectKey, WriteKind), writes: Writes<'a, '_>) -> Difference<'a> {
        let mut fields = by_path(writes);
        let Some(first) = self.first.get(key).or(self.second.get(key)) else {
            let may_be_random = key.1 == WriteKind::Create && self.created.contains(&name_pattern(&key.0));
            return Difference { is_new: true, fields, may_be_random, ..Difference::default() };
        };
        // A shard that is refused what its owner writes too settles once the owner has written.
        let fate =
            |writes: Writes<'a, '_>| writes.iter().map(|(_, it)| it.refusal.as_ref().map(|it| it.by)).min();
        if fate(writes) != fate(first) {
            return Difference { is_new: true, fields, ..Difference::default() };
        }
        let (first, second) = (by_path(first), self.second.get(key).map(|it| by_path(it)));
        let again = |path: &str| second.as_ref().map(|second| values(second.get(path)));
        // The real operator may have made a write between the two runs, so one that is missing shows nothing.
        let is_random = |path: &str| {
            let once = values(first.get(path));
            !once.is_empty() && again(path).is_some_and(|again| !again.is_empty() && again != once)
        };
        let is_dropped = |path: &str| {
            key.1 == WriteKind::Create
                && !fields.contains_key(path)
                && again(path).is_none_or(|it| !it.is_empty())
        };
        let dropped = first.iter().filter(|(path, _)| is_dropped(path));
        let dropped_fields: Vec<_> = dropped.filter_map(|(_, changes)| changes.first().copied()).collect();
        fields.retain(|path, changes| {
            let is_like_control =
                |change: &&FieldChange| first.get(path).into_iter().flatten().any(|it| is_alike(it, change));
            !changes.iter().all(is_like_control)
        });
        let random = fields
            .extract_if(.., |path, changes| is_random(path) && changes.iter().all(|it| it.after.is_some()));
        let random_fields = random.map(|(path, _)| path).collect();
        let may_be_random = !dropped_fields.is_empty() || fields.keys().any(|path| first.contains_key(path));
        Difference { is_new: false, fields, dropped_fields, random_fields, may_be_random }
    }
}

fn by_path<'a>(writes: Writes<'a, '_>) -> BTreeMap<&'a str, Vec<&'a FieldChange>> {
    let mut fields = BTreeMap::<_, Vec<_>>::new();
    for field in writes.iter().flat_map(|(_, write)| &write.fields) {
        fields.entry(field.path.as_str()).or_default().push(field);
    }
    fields
}

/// The values that some shadows give a field. All times count as one, since [`is_alike`] compares those.
fn values(changes: Option<&Vec<&FieldChange>>) -> BTreeSet<Option<u64>> {
    let digest = |change: &&FieldChange| {
        change.after.as_ref().map(|it| if time(change).is_some() { 0 } else { it.digest })
    };
    changes.into_iter().flatten().map(digest).collect()
}

fn is_alike(one: &FieldChange, other: &FieldChange) -> bool {
    let digest = |change: &FieldChange| change.after.as_ref().map(|it| it.digest);
    digest(one) == digest(other)
        || time(one).zip(time(other)).is_some_and(|(a, b)| a.duration_since(b).abs() <= SAME_TIME)
}

fn time(change: &FieldChange) -> Option<Timestamp> {
    change.after.as_ref()?.shown.parse().ok()
}

/// `object` with `*` for the end of its name, which is where operators put a random part.
fn name_pattern(object: &WrittenObjectKey) -> WrittenObjectKey {
    let stem = object.name.rsplit_once(['-', '.']).map_or(0, |(stem, _)| stem.len() + 1);
    WrittenObjectKey { name: format!("{}*", object.name.get(..stem).unwrap_or_default()), ..object.clone() }
}
