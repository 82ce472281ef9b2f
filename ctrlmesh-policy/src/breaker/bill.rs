//! What a request owes each rule that applies to it.

use std::sync::Arc;
use std::time::Duration;

use ctrlmesh_api::resource::TriggerPolicy;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::Labels;

use super::objects::{Object, TRACKED_OBJECTS};
use super::stored::Uid;
use super::workload::Prepaid;
use super::{Guards, Rule};

/// Stands for the object of a delete that could not be looked up.
pub(super) const UNKNOWN_UID: Uid = 0;
/// For how many objects a line keeps the UID, by which they are charged only once.
const MOST_UIDS: usize = 8192;

/// What a request costs. It is paid whole, or not at all.
#[derive(Clone, Debug, Default)]
pub struct Bill {
    pub(super) lines: Vec<Line>,
    /// Whose buckets pay; empty for those of the pod's own cluster.
    pub(super) cluster: String,
    /// Counting was given up, since the bill could not be paid anyway.
    pub(super) is_incomplete: bool,
    /// What an update or apply of an existing object owes as well, should it create the object after all.
    pub(super) if_created: Vec<Line>,
    /// The object that a delete is expected to remove.
    pub(super) target: Option<Uid>,
    /// The rules that pay if it removes another of that name.
    pub(super) target_rules: Vec<Arc<Rule>>,
    /// Identifies the tokens that the write holds.
    pub(super) ticket: u64,
    /// The pods that it pays for in advance.
    pub prepaid: Vec<Prepaid>,
    /// The workloads that it removes with their pods, which a later write must not pay for again.
    pub workloads: Vec<Uid>,
    /// Whether the object was not found, so that even an open breaker should ask what the apiserver would answer.
    pub is_absent: bool,
    /// Whether to remember the object that it creates.
    pub remembers_creation: bool,
    /// Whether it is charged as a write but sent as a dry run, so that there is nothing to remember.
    pub is_dry_run: bool,
}

/// What a request owes one rule.
#[derive(Clone, Debug)]
pub(super) struct Line {
    pub rule: Arc<Rule>,
    /// Tokens from the rule's own bucket.
    pub tokens: u32,
    /// The objects that some of those tokens are for.
    pub uids: Vec<Uid>,
    /// Objects that pay a token each from their own.
    pub objects: Vec<Object>,
    /// Why the cost is not known.
    pub uncounted: Option<String>,
    /// Whether it is due only if an update or apply creates its object.
    pub is_for_creation: bool,
}

/// An object that a request removes, or several pods or claims that have no known name.
#[derive(Clone, Debug)]
pub struct Removal {
    /// The delete that rules are matched against, with the object's namespace and name.
    pub request: RequestInfo,
    /// Its labels, if they are known.
    pub labels: Option<Labels>,
    /// Its UID, if that is known.
    pub uid: Option<Uid>,
    /// Whether it is terminating, a pod that has finished, or paid for already.
    pub is_free: bool,
    /// How long ago the operator created it, if it did.
    pub age: Option<Duration>,
    /// How many objects it stands for.
    pub count: u32,
}

impl Removal {
    /// One object, of which only `request` is known.
    pub fn unknown(request: RequestInfo) -> Self {
        Self { request, labels: None, uid: None, is_free: false, age: None, count: 1 }
    }

    pub(super) fn costs(&self, rule: &Rule) -> bool {
        self.count > 0 && !self.is_free && !rule.spares_own(self.age)
    }
}

impl Guards {
    /// Whether any rule matches `request`, or would for an object of the right name.
    pub fn may_apply(&self, request: &RequestInfo) -> bool {
        self.reaching(request).next().is_some()
    }

    /// Whether the bill depends on the object's name, which a create has in its body.
    pub fn needs_name(&self, request: &RequestInfo) -> bool {
        self.reaching(request).any(|(rule, pattern)| rule.per_object || pattern.has_names())
    }

    /// Whether the bill depends on the object's labels.
    pub fn needs_labels(&self, request: &RequestInfo) -> bool {
        self.reaching(request).any(|(rule, _)| rule.has_selectors())
    }

    /// Whether the bill of a delete or an eviction depends on the object, and not only on the request.
    pub fn needs_object(&self, request: &RequestInfo) -> bool {
        self.metering(request).is_some()
            || self.reaching(request).any(|(rule, _)| rule.counts_effects() || rule.has_selectors())
    }

    /// What `request` costs if its object's labels are not known.
    pub fn bill(&self, request: &RequestInfo) -> Bill {
        self.bill_for(request, None)
    }

    /// What `request` costs. A deletecollection's objects are added with [`Self::add_object`].
    pub fn bill_for(&self, request: &RequestInfo, labels: Option<&Labels>) -> Bill {
        let mut bill = Bill { cluster: request.cluster.clone(), ..Bill::default() };
        for applying in self.applying(request, labels) {
            if request.verb != Verb::DeleteCollection || !applying.pattern.covers_deletes() {
                bill.line(applying.rule).add(|| Object::of(request));
            } else if !applying.rule.has_selectors() {
                bill.line(applying.rule);
            }
        }
        bill
    }

    /// What a delete or an eviction costs for its own object.
    pub fn bill_removal(&self, removal: &Removal) -> Bill {
        let (request, uid) = (&removal.request, Some(removal.uid.unwrap_or(UNKNOWN_UID)));
        let mut bill = Bill { cluster: request.cluster.clone(), target: uid, ..Bill::default() };
        let applying = self.applying(request, removal.labels.as_ref());
        for rule in applying.iter().map(|it| it.rule).chain(self.metering(request)) {
            bill.add_direct(rule, &Removal { uid, ..removal.clone() });
            bill.target_rules.extend(rule.counts_effects().then(|| Arc::clone(rule)));
        }
        bill
    }

    /// The rules for which a deletecollection's objects must be counted.
    pub fn counting<'a>(&'a self, request: &'a RequestInfo) -> Vec<&'a Arc<Rule>> {
        if request.verb != Verb::DeleteCollection {
            return Vec::new();
        }
        let whole = self.applying(request, None).into_iter().map(|it| (it.rule, it.pattern));
        (whole.chain(self.reaching(request).filter(|(_, pattern)| pattern.has_names())))
            .filter(|(rule, pattern)| pattern.covers_deletes() && rule.trigger != TriggerPolicy::ForceClosed)
            .map(|(rule, _)| rule)
            .chain(self.metering(request))
            .collect()
    }

    /// Adds one object of a deletecollection.
    pub fn add_object(&self, bill: &mut Bill, removal: &Removal) {
        let applying = self.applying(&removal.request, removal.labels.as_ref());
        let rules = applying.iter().filter(|it| it.pattern.covers_deletes()).map(|it| it.rule);
        for rule in rules.chain(self.metering(&removal.request)) {
            bill.add_direct(rule, removal);
        }
    }
}

impl Bill {
    /// Whether there is nothing to pay, and nothing to learn from the reply.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
            && self.if_created.is_empty()
            && self.target_rules.is_empty()
            && self.prepaid.is_empty()
            && !self.remembers_creation
    }

    /// Whether a rule that counts effects takes a token for it.
    pub fn has_effects(&self) -> bool {
        self.lines.iter().any(|line| line.rule.counts_effects() && line.tokens > 0)
    }

    /// Whether settling it needs the UID in a reply with the status `code`.
    pub fn needs_uid(&self, code: u16) -> bool {
        match code {
            201 => self.remembers_creation,
            200 | 202 => !self.target_rules.is_empty(),
            _ => false,
        }
    }

    /// The part of it that is due whatever the apiserver answers.
    pub fn for_the_request(&self) -> Self {
        let lines = self.lines.iter().filter(|line| !line.rule.counts_effects()).cloned().collect();
        Self { lines, cluster: self.cluster.clone(), ..Self::default() }
    }

    /// Whether a rule applies that is not under Audit.
    pub fn is_enforced(&self) -> bool {
        self.lines.iter().any(|line| !line.rule.audit && !line.is_free())
    }

    /// Whether even full buckets could not pay it, so that counting on is a waste.
    pub fn is_unpayable(&self) -> bool {
        self.lines.iter().filter(|line| !line.rule.audit).any(|line| {
            line.rule.trigger != TriggerPolicy::ForceClosed
                && (line.tokens > line.rule.rate.burst.saturating_add(line.rule.backlog)
                    || line.uncounted.is_some())
        })
    }

    /// Notes that the objects which `rule` charges for could not be counted.
    pub fn mark_uncounted(&mut self, rule: &Arc<Rule>, why: &str) {
        self.line(rule).uncounted = Some(why.to_owned());
    }

    /// Notes that counting stopped at [`Self::is_unpayable`]. If an edit then loosens the rule, part of a
    /// count must not pass for all of it.
    pub fn mark_incomplete(&mut self) {
        self.is_incomplete = true;
    }

    /// Adds an object that the request itself deletes. A rule that counts requests pays even for a free one.
    fn add_direct(&mut self, rule: &Arc<Rule>, removal: &Removal) {
        if !rule.counts_effects() {
            self.line(rule).add(|| Object::of(&removal.request));
        } else if removal.costs(rule) {
            self.line(rule).add_removal(removal);
        }
    }

    pub(super) fn line(&mut self, rule: &Arc<Rule>) -> &mut Line {
        let position = self.lines.iter().position(|line| line.rule.id == rule.id).unwrap_or(self.lines.len());
        if position == self.lines.len() {
            self.lines.push(Line::new(rule));
        }
        &mut self.lines[position]
    }
}

impl Line {
    pub fn new(rule: &Arc<Rule>) -> Self {
        let (uids, objects) = Default::default();
        Self { rule: Arc::clone(rule), tokens: 0, uids, objects, uncounted: None, is_for_creation: false }
    }

    /// Whether even an open breaker lets it pass, because it does nothing that the rule counts.
    pub fn is_free(&self) -> bool {
        self.rule.counts_effects() && self.tokens == 0 && self.uncounted.is_none()
    }

    pub fn add_removal(&mut self, removal: &Removal) {
        self.tokens = self.tokens.saturating_add(removal.count);
        if self.uids.len() < MOST_UIDS {
            self.uids.extend(removal.uid);
        }
    }

    pub fn add(&mut self, object: impl FnOnce() -> Object) {
        if !self.rule.per_object {
            self.tokens = self.tokens.saturating_add(1);
        } else if self.objects.len() < TRACKED_OBJECTS {
            self.objects.push(object());
        } else if self.uncounted.is_none() {
            self.uncounted = Some(format!("a perObject rule tracks only {TRACKED_OBJECTS}"));
        }
    }
}
