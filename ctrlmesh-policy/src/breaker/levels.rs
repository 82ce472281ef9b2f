//! Bucket levels, as they pass from a pod to the one that takes its place.
//!
//! An agent reports its levels in its Lease, and the manager keeps the lowest in the CircuitBreaker's status. A pod
//! takes that over when it first pays under a rule, and for as long as it leads. A charge that the Lease does not
//! cover yet is reported before its request is sent, so that it survives a crash of the whole pod.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ctrlmesh_api::resource::{BucketLevel, CircuitBreaker, keys};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::backlog::Backlog;
use super::bucket::{Bucket, Rate};
use super::{Bill, Guards, Ledger, Rule, Time, digest};

/// How many levels one report has. The emptiest buckets come first.
const MOST_REPORTED: usize = 128;
/// A pod may spend what its bucket earns in this time without a report, so that a fast rule costs few Lease writes.
const UNREPORTED_TIME: Duration = Duration::from_secs(5);
/// It may also spend one part in so many of the burst, so that a large bucket does too.
const UNREPORTED_PARTS: u32 = 50;

/// What a ledger knows of other pods' levels, and what they can know of its own.
#[derive(Debug, Default)]
pub(super) struct Levels {
    /// By the id of their rule.
    inherited: HashMap<u64, Vec<BucketLevel>>,
    is_leader: bool,
    /// By account: the highest level that the Lease may hold. One that is missing may be full there.
    reported: HashMap<u64, Bucket>,
    /// How many charges have taken a bucket too far below that.
    urgent_charges: u64,
}

/// The levels on their way to the Lease.
#[derive(Debug)]
pub struct LevelReport {
    /// By CircuitBreaker.
    pub levels: BTreeMap<String, Vec<BucketLevel>>,
    /// The [`Ledger::urgent_charges`] that it covers.
    pub urgent_charges: u64,
    buckets: HashMap<u64, Bucket>,
}

impl Rule {
    /// The tables of `perObject` rules are too large to pass on, and an audit stops nothing.
    fn passes_on_level(&self) -> bool {
        !self.audit && !self.per_object && self.rate != Rate::NONE
    }

    /// What `level` has come to by `now`, unless a reset has filled it.
    fn bucket_from(&self, level: &BucketLevel, now: Time) -> Option<Bucket> {
        let reset = level.reset.as_ref().map(|value| digest(&[value.as_bytes()]));
        if !self.passes_on_level() || (self.reset.is_some() && self.reset != reset) {
            return None;
        }
        let credit = u128::from(level.tokens) * u128::from(self.rate.interval);
        let mut bucket = Bucket { credit, at: level.at.0.as_duration().unsigned_abs() };
        bucket.resize(Rate { burst: level.burst, ..self.rate }, self.rate);
        bucket.refill(self.rate, now);
        Some(bucket)
    }
}

impl Guards {
    /// The tokens that `level` has come to by `now`, for the guards of one CircuitBreaker. `None` once it is not
    /// worth keeping: its bucket is full, or its rule passes no level on.
    pub fn tokens_left(&self, level: &BucketLevel, now: Time) -> Option<f64> {
        let rule = self.rules.iter().find(|rule| rule.name == level.rule)?;
        let bucket = rule.bucket_from(level, now).filter(|it| it.tokens(rule.rate) < rule.rate.burst)?;
        Some(bucket.credit as f64 / rule.rate.interval as f64)
    }
}

impl Ledger {
    /// Replaces the levels that this pod's predecessors have left, each with the name of its CircuitBreaker.
    pub fn inherit<'a>(&mut self, levels: impl IntoIterator<Item = (&'a str, &'a BucketLevel)>) {
        self.levels.inherited.clear();
        for (breaker, level) in levels {
            let id = digest(&[breaker.as_bytes(), level.rule.as_bytes()]);
            self.levels.inherited.entry(id).or_default().push(level.clone());
        }
    }

    /// Notes whether the operator leads.
    pub fn set_leader(&mut self, is_leader: bool) {
        self.levels.is_leader = is_leader;
    }

    /// How many charges so far should be in the Lease before their requests are sent.
    pub fn urgent_charges(&self) -> u64 {
        self.levels.urgent_charges
    }

    /// Lowers the buckets that `bill` draws on to what was inherited. Replicas that all work keep their own after that.
    pub(super) fn take_over(&mut self, bill: &Bill, now: Time) {
        for line in &bill.lines {
            let Some(levels) = self.levels.inherited.get(&line.rule.id) else { continue };
            let id = self.id_in(&bill.cluster, &line.rule);
            let Some(account) = self.accounts.get_mut(&id) else { continue };
            let Some(rule) = account.in_force().filter(|_| self.levels.is_leader || account.allowed == 0)
            else {
                continue;
            };
            let level = levels.iter().find(|it| it.cluster == account.cluster);
            let (Some(inherited), rate) = (level.and_then(|it| rule.bucket_from(it, now)), rule.rate) else {
                continue;
            };
            // A backlog is spent before the bucket, so the predecessor has had all that the reset allowed.
            if inherited.tokens(rate) < rate.burst {
                account.backlog = Backlog::default();
            }
            let own = &mut account.breaker.bucket;
            own.refill(rate, now);
            own.credit = own.credit.min(inherited.credit);
        }
    }

    /// Counts `bill`, which has just been paid, as urgent if a successor would find too many tokens.
    pub(super) fn note_spending(&mut self, bill: &Bill, now: Time) {
        let is_urgent = bill.lines.iter().any(|line| {
            let id = self.id_in(&bill.cluster, &line.rule);
            let Some(account) = self.accounts.get(&id) else { return false };
            let Some(rate) = account.in_force().filter(|it| it.passes_on_level()).map(|it| it.rate) else {
                return false;
            };
            let mut reported = self.levels.reported.get(&id).copied().unwrap_or(Bucket::full(rate, now));
            let mut own = account.breaker.bucket;
            reported.refill(rate, now);
            own.refill(rate, now);
            let earned = UNREPORTED_TIME.as_nanos() * u128::from(rate.limit);
            let part = u128::from(rate.burst / UNREPORTED_PARTS) * u128::from(rate.interval);
            reported.credit.saturating_sub(own.credit) > earned + part
        });
        self.levels.urgent_charges += u64::from(is_urgent);
    }

    /// The levels to put in the Lease now. `breakers` are the resources that the rules came from.
    /// Follow with [`Self::confirm_report`] once they are there.
    pub fn begin_report(&mut self, breakers: &[CircuitBreaker], now: Time) -> LevelReport {
        let (mut buckets, mut spent) = (HashMap::new(), Vec::new());
        for (id, account) in &self.accounts {
            let Some(rule) = account.in_force().filter(|it| it.passes_on_level()) else { continue };
            let mut bucket = account.breaker.bucket;
            bucket.refill(rule.rate, now);
            if bucket.tokens(rule.rate) >= rule.rate.burst {
                continue;
            }
            // Until this report is confirmed, the Lease may hold it or the one before.
            if let Some(earlier) = self.levels.reported.get_mut(id) {
                earlier.refill(rule.rate, now);
                earlier.credit = earlier.credit.max(bucket.credit);
            }
            buckets.insert(*id, bucket);
            let resource = breakers.iter().find(|it| it.name_any() == rule.breaker);
            let reset = resource.and_then(|it| it.annotations().get(keys::RESET)).cloned();
            spent.push((rule.breaker.clone(), level_of(rule, &account.cluster, bucket, reset)));
        }
        self.levels.reported.retain(|id, _| buckets.contains_key(id));
        spent.sort_by_key(|(_, it)| u64::from(it.tokens) * 100 / u64::from(it.burst));
        let mut levels = BTreeMap::<_, Vec<_>>::new();
        for (breaker, level) in spent.into_iter().take(MOST_REPORTED) {
            levels.entry(breaker).or_default().push(level);
        }
        LevelReport { levels, urgent_charges: self.levels.urgent_charges, buckets }
    }

    /// Notes that the Lease holds `report`.
    pub fn confirm_report(&mut self, report: LevelReport) {
        self.levels.reported = report.buckets;
    }
}

/// The time is set back to when the bucket held whole tokens, so that no part of one is lost.
fn level_of(rule: &Rule, cluster: &str, bucket: Bucket, reset: Option<String>) -> BucketLevel {
    let part = bucket.credit % u128::from(rule.rate.interval);
    let earned_in = part.checked_div(rule.rate.limit.into()).and_then(|nanos| u64::try_from(nanos).ok());
    let at = bucket.at.saturating_sub(Duration::from_nanos(earned_in.unwrap_or(0)));
    BucketLevel {
        rule: rule.name.clone(),
        cluster: cluster.to_owned(),
        tokens: bucket.tokens(rule.rate),
        burst: rule.rate.burst,
        at: MicroTime(Timestamp::UNIX_EPOCH.checked_add(at).unwrap_or(Timestamp::MAX)),
        reset,
    }
}
