//! Cached comparisons between the shards of one namespace.

use std::cell::RefCell;
use std::rc::Rc;

use fnv::FnvHashMap;

use crate::holding::Holding;

/// Compares shards and caches each result, because the same few comparisons are made for every pair of pods. Clones
/// share one cache.
#[derive(Clone, Debug)]
pub struct Atlas(Rc<Answers>);

#[derive(Debug)]
struct Answers {
    namespace: String,
    known: RefCell<FnvHashMap<Question, bool>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Question {
    Same(u64, u64),
    SameLabels(u64, u64),
    Leaves(u64, Option<u64>, u64),
}

impl Atlas {
    /// An empty cache for the pods of `namespace`.
    pub fn new(namespace: &str) -> Self {
        Self(Rc::new(Answers { namespace: namespace.to_owned(), known: RefCell::default() }))
    }

    /// Whether the two select the same objects and allow the same writes, however they are spelled.
    pub fn same(&self, one: &Holding, other: &Holding) -> bool {
        one == other
            || one.is_version_of(other)
                && self.answer(Question::Same(one.digest(), other.digest()), |home| {
                    let (one, other) = (one.shard(home), other.shard(home));
                    !one.exceeds(other) && !other.exceeds(one) && one.has_permissions_of(other)
                })
    }

    /// Whether a running pod can switch from one shard to the other. The lock must stay the same, because the operator
    /// could not follow it to another name. So must the label requirements, because the agent could not tell which
    /// writes a change in them forbids. A change that leaves the operator's caches as they are needs no restart in
    /// either handover mode.
    pub(crate) fn can_switch(&self, from: &Holding, to: &Holding) -> bool {
        (to.is_live() || from.sees_as(to))
            && from.is_version_of(to)
            && self.answer(Question::SameLabels(from.digest(), to.digest()), |home| {
                from.shard(home).has_labels_of(to.shard(home))
            })
    }

    /// Whether a pod that goes from `held` to `next`, or to no shard, gives something up to a pod that holds
    /// `new_owner`.
    pub(crate) fn leaves_to(&self, held: &Holding, next: Option<&Holding>, heir: &Holding) -> bool {
        if next == Some(held) || held.shares_lock(heir) {
            return false;
        }
        let kept = next.filter(|next| next.is_version_of(held));
        self.answer(Question::Leaves(held.digest(), kept.map(Holding::digest), heir.digest()), |home| {
            held.shard(home).leaves_to(kept.map(|it| it.shard(home)), heir.shard(home))
        })
    }

    fn answer(&self, question: Question, work_out: impl FnOnce(&str) -> bool) -> bool {
        *self.0.known.borrow_mut().entry(question).or_insert_with(|| work_out(&self.0.namespace))
    }
}
