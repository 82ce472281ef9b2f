//! The state machine that moves a rollout through its phases.
//!
//! ```text
//!                          ┌────────── the next shard ──────────┐
//!                          ▼                                    │
//! Stable ─▶ Pending ─▶ Updating ◀─▶ Analyzing ─▶ AwaitingApproval ─▶ Stable
//!                          └────────────┴─────────────┴─▶ RollingBack ─▶ RolledBack
//! ```

use ctrlmesh_api::lease::LEASE_DURATION;
use ctrlmesh_api::resource::RolloutPhase::{self, *};
use ctrlmesh_api::resource::{Approval, Checks, ReadingResult, RolloutStatus, Traffic, keys};
use ctrlmesh_api::root;
use kube::ResourceExt;

use super::{Command, Order, Situation};
use crate::conditions::whole_seconds;

/// A rollout's next status, and the Events to record once that is written.
#[derive(Debug)]
pub struct Advance {
    /// The next status. It equals the present one unless something has happened.
    pub status: RolloutStatus,
    /// The Events that say what has happened.
    pub news: Vec<News>,
}

/// A Kubernetes Event about a rollout, to be recorded on its root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct News {
    /// The Event's reason.
    pub reason: &'static str,
    /// The Event's message.
    pub note: String,
    /// Whether the Event's type is `Warning`.
    pub is_warning: bool,
}

/// A rollout's status while one reconcile changes it.
struct Machine<'a> {
    at: Situation<'a>,
    status: RolloutStatus,
    news: Vec<News>,
}

impl Situation<'_> {
    /// What the root's `status.rollout` should be now.
    pub fn advance(&self) -> Advance {
        let in_use = |revision: &str| self.source.has(revision) || self.pods().next().is_some();
        let recorded = self.recorded().filter(|it| in_use(&it.stable_revision)).cloned();
        let mut machine =
            Machine { at: *self, status: recorded.unwrap_or_else(|| self.adopt()), news: Vec::new() };
        machine.follow_plan();
        machine.follow_template();
        machine.obey();
        machine.step();
        machine.status.message = machine.waiting_for().unwrap_or_default();
        Advance { status: machine.status, news: machine.news }
    }

    /// The first status of a rollout. The oldest pod's revision is taken as stable, because the template may have
    /// changed in the same edit that added the rollout.
    fn adopt(&self) -> RolloutStatus {
        let revisions = self.pods().filter_map(|pod| Some((pod.created, self.revision_of(pod)?)));
        let stable = revisions.min().map_or(self.source.template.revision(), |(_, revision)| revision);
        let now = Some(whole_seconds(self.namespace.now));
        RolloutStatus {
            workload: self.root.target().to_string(),
            stable_revision: stable.to_owned(),
            observed_command: self.config.annotations().get(keys::ROLLOUT).cloned(),
            started_at: now.clone(),
            since: now,
            ..RolloutStatus::default()
        }
    }
}

/// Reactions to edits of the root and of the workload.
impl Machine<'_> {
    /// Forgets the updated shards that the root no longer has. A shard that has been added gets its turn like any
    /// other.
    fn follow_plan(&mut self) {
        let (shards, before) = (root::sizes(self.at.root), self.status.updated_shards.len());
        self.status.updated_shards.retain(|name| shards.iter().any(|(shard, _)| shard == name));
        if self.status.updated_shards.len() < before {
            self.status.checks = self.fresh_checks();
            self.enter(if self.status.updated_shards.is_empty() { Pending } else { Updating });
        }
    }

    /// Starts or cancels a rollout when the workload's template has changed. A rollback is finished first, so that
    /// its pause lasts for as long as its pods.
    fn follow_template(&mut self) {
        let (wanted, status) = (self.at.source.template.revision(), &self.status);
        if status.phase == RollingBack
            || wanted == status.new_revision.as_ref().unwrap_or(&status.stable_revision)
        {
            return;
        }
        if wanted != status.stable_revision {
            return self.start(wanted.to_owned());
        }
        if status.phase != RolledBack {
            self.tell("RolloutCancelled", format!("the template is the stable revision {wanted} again"));
        }
        self.reset(Stable, None);
    }

    /// Carries out the command in the root's annotation, if it is new.
    fn obey(&mut self) {
        let annotation = self.at.config.annotations().get(keys::ROLLOUT);
        if annotation == self.status.observed_command.as_ref() {
            return;
        }
        self.status.observed_command = annotation.cloned();
        let Some(annotation) = annotation else { return };
        let command =
            Command::decode(annotation).and_then(|it| it.objection(&self.status).map_or(Ok(it), Err));
        match command {
            Ok(Command { order: Order::Promote(_), .. }) => self.next_shard(),
            Ok(Command { order: Order::Abort, .. }) => self.fail("it was aborted".to_owned()),
            Ok(Command { order: Order::Retry, revision }) => self.start(revision),
            Ok(Command { order: Order::PromoteFully, revision }) => {
                if self.status.phase == RolledBack {
                    self.start(revision);
                }
                self.status.promoted_fully = true;
            }
            Err(why) => self.warn("CommandIgnored", format!("{}: {why}", keys::ROLLOUT)),
        }
    }
}

/// What the rollout does by itself.
impl Machine<'_> {
    fn step(&mut self) {
        match self.status.phase {
            Pending if self.obstacle().is_none() => self.next_shard(),
            Updating | Analyzing | AwaitingApproval => self.trial(),
            RollingBack if self.survivor().is_none() => {
                let note = format!("no pod of revision {} is left", self.revision());
                self.tell("RolledBack", note);
                self.enter(RolledBack);
            }
            _ => {}
        }
    }

    /// Takes one step in the phases in which the new revision runs: `Updating`, `Analyzing` and `AwaitingApproval`.
    fn trial(&mut self) {
        let is_settled = self.unsettled().is_none();
        match (self.status.promoted_fully, is_settled, self.status.phase) {
            (true, true, _) => return self.next_shard(),
            (true, false, _) => return self.enter(Updating),
            (_, true, Updating) => self.enter(Analyzing),
            (_, false, Analyzing) => self.enter(Updating),
            _ => {}
        }
        if self.at.check_is_due(&self.status) {
            self.check();
        } else if self.at.newcomers(&self.status).iter().any(|pod| pod.is_terminating) {
            // Count the terminating pod's traffic now, because its report will have gone by the next check.
            self.status.traffic = self.at.traffic(&self.status);
        }
    }

    /// Runs one check. A check can fail from the moment that a pod of the new revision exists, but passes only after
    /// a whole interval.
    fn check(&mut self) {
        let (at, settings) = (self.at, self.at.settings);
        // More than this means that there was no manager, which is not the revision's fault.
        let elapsed =
            at.elapsed(self.status.checks.last_time.as_ref()).min(settings.interval() + LEASE_DURATION);
        self.status.traffic = at.traffic(&self.status);
        self.status.checks.readings = at.readings(&self.status);
        self.status.checks.last_time = Some(whole_seconds(at.namespace.now));

        let is_awaited = self.status.phase != AwaitingApproval && at.hold().is_none();
        let (is_warm, failures) = (at.is_warm(&self.status), self.findings(ReadingResult::Failed));
        let has_data = self.findings(ReadingResult::NoData).is_none();
        let checks = &mut self.status.checks;
        if let Some(failures) = failures {
            (checks.failed, checks.passed) = (checks.failed.saturating_add(1), 0);
            if checks.failed >= settings.failed_times() {
                self.fail(failures);
            }
        } else if is_awaited && is_warm && has_data {
            (checks.passed, checks.stalled_seconds) = (checks.passed.saturating_add(1), 0);
            if checks.passed >= settings.passed_times() {
                self.pass();
            }
        } else if is_awaited {
            checks.stalled_seconds = checks.stalled_seconds.saturating_add(elapsed.as_secs() as u32);
            if u64::from(checks.stalled_seconds) >= settings.deadline().as_secs() {
                let why = self.waiting_for().unwrap_or_default();
                self.fail(format!("no check passed in {} s: {why}", settings.deadline().as_secs()));
            }
        }
    }

    /// Moves on from a shard that has passed its checks, or waits for approval.
    fn pass(&mut self) {
        let shard = self.status.current_shard().unwrap_or_default();
        let note = format!("revision {} has passed its analysis in shard {shard}", self.revision());
        let needs_approval = match self.at.settings.approval {
            Approval::Never => false,
            Approval::AfterCanary => self.status.updated_shards.len() == 1,
            Approval::AfterEachShard => true,
        };
        if needs_approval {
            self.tell("AwaitingApproval", format!("{note}; `ctrlmesh rollout promote` goes on"));
            self.enter(AwaitingApproval);
        } else {
            self.tell("ShardPassed", note);
            self.next_shard();
        }
    }
}

/// The transitions.
impl Machine<'_> {
    fn start(&mut self, revision: String) {
        let note = format!("rolling out revision {revision} in place of {}", self.status.stable_revision);
        self.tell("RolloutStarted", note);
        self.reset(Pending, Some(revision));
        self.status.started_at = self.status.since.clone();
    }

    /// Gives the next shard the new revision, or completes the rollout if there is none.
    fn next_shard(&mut self) {
        let mut shards = root::sizes(self.at.root).into_iter().map(|(shard, _)| shard);
        let Some(shard) = shards.find(|it| !self.status.updated_shards.contains(it)) else {
            self.tell("RolloutComplete", format!("every shard runs revision {}", self.revision()));
            self.status.stable_revision = self.revision().to_owned();
            return self.reset(Stable, None);
        };
        // The shard's old pods are about to go, and their counts with them.
        self.status.traffic = self.at.traffic(&self.status);
        self.status.updated_shards.push(shard);
        self.status.checks = self.fresh_checks();
        self.enter(Updating);
    }

    fn fail(&mut self, why: String) {
        let (new, stable) = (self.revision(), &self.status.stable_revision);
        self.warn("RolloutFailed", format!("pausing revision {new} and going back to {stable}: {why}"));
        self.status.failure = Some(why);
        self.status.updated_shards.clear();
        self.status.traffic = Traffic::default();
        self.enter(RollingBack);
    }

    /// Enters `phase` with a status that keeps nothing of the last rollout's progress.
    fn reset(&mut self, phase: RolloutPhase, new_revision: Option<String>) {
        let RolloutStatus { workload, stable_revision, started_at, observed_command, .. } =
            std::mem::take(&mut self.status);
        let since = Some(whole_seconds(self.at.namespace.now));
        self.status = RolloutStatus {
            workload,
            phase,
            since,
            stable_revision,
            new_revision,
            started_at,
            observed_command,
            ..RolloutStatus::default()
        };
    }

    fn enter(&mut self, phase: RolloutPhase) {
        if self.status.phase != phase {
            (self.status.phase, self.status.since) = (phase, Some(whole_seconds(self.at.namespace.now)));
        }
    }

    fn fresh_checks(&self) -> Checks {
        Checks { last_time: Some(whole_seconds(self.at.namespace.now)), ..Checks::default() }
    }

    fn revision(&self) -> &str {
        self.status.new_revision.as_deref().unwrap_or(&self.status.stable_revision)
    }

    fn tell(&mut self, reason: &'static str, note: String) {
        self.news.push(News { reason, note, is_warning: false });
    }

    /// Records a warning. Its message is cut to 1 KiB, since the apiserver refuses a longer one.
    fn warn(&mut self, reason: &'static str, mut note: String) {
        note.truncate(note.floor_char_boundary(1024));
        self.news.push(News { reason, note, is_warning: true });
    }
}

/// What each phase waits for.
impl Machine<'_> {
    /// What the present phase waits for, as `status.rollout.message` says it.
    fn waiting_for(&self) -> Option<String> {
        let (status, settings) = (&self.status, self.at.settings);
        let shard = status.current_shard().unwrap_or_default();
        match status.phase {
            Stable | RolledBack => self.lost_template().or_else(|| self.at.drift(status)),
            Pending => self.obstacle(),
            Updating => self.unsettled(),
            Analyzing => {
                let passed = format!(
                    "shard {shard} has passed {} of {} checks",
                    status.checks.passed,
                    settings.passed_times()
                );
                self.findings(ReadingResult::Failed)
                    .or_else(|| self.findings(ReadingResult::NoData))
                    .or(Some(passed))
            }
            AwaitingApproval => Some(format!("shard {shard} has passed; `ctrlmesh rollout promote` goes on")),
            RollingBack => self.survivor().map(|pod| format!("pod {pod} has yet to stop")),
        }
    }

    /// Why a pending rollout cannot start on its first shard.
    fn obstacle(&self) -> Option<String> {
        let Situation { source, settings, root, .. } = self.at;
        if !source.template.asks_for_injection() {
            return Some(format!(
                "the template lacks {}: \"true\", so its pods would miss the injector",
                keys::ENABLE_PROXY
            ));
        }
        // Kubernetes' own update is waited for only until the deadline: it may be stuck on the very fault that the
        // new revision mends.
        let is_patient = self.at.elapsed(self.status.since.as_ref()) < settings.deadline();
        let replacing = (source.is_replacing && is_patient).then(|| {
            format!(
                "Kubernetes is replacing the pods of {}, each with one of the stable revision",
                root.target()
            )
        });
        self.at.hold().or(self.lost_template().or(replacing).filter(|_| !self.status.promoted_fully))
    }

    /// A message if the stable revision's template is not stored anywhere, so that no rollback would be possible.
    fn lost_template(&self) -> Option<String> {
        let stable = &self.status.stable_revision;
        (!self.at.source.has(stable)).then(|| {
            format!(
                "the template of revision {stable} is lost, so no pod can be made of it; use `promote --full`"
            )
        })
    }

    /// Why the shards that have the new revision do not all run it.
    fn unsettled(&self) -> Option<String> {
        let mut updated =
            self.at.crews().into_iter().filter(|it| self.status.updated_shards.contains(&it.shard));
        self.at.hold().or_else(|| updated.find_map(|crew| self.at.waiting_for(&crew, &self.status)))
    }

    /// The name of a pod of the failed revision that may still run. A pod that was deleted by force counts until its
    /// Lease runs out.
    fn survivor(&self) -> Option<&str> {
        let namespace = self.at.namespace;
        let mut pods = self.at.newcomers(&self.status).into_iter();
        let mut leases = namespace.leases.values().filter(|lease| {
            lease.workload.as_ref() == Some(&self.status.workload)
                && namespace.pods.iter().all(|it| it.uid != lease.pod_uid)
        });
        let pod = pods.find(|pod| !pod.is_terminating || namespace.fresh_report(pod).is_ok());
        pod.map(|it| it.name()).or_else(|| leases.find(|it| namespace.may_run(it)).map(|it| it.pod.as_str()))
    }

    /// The last check's readings that had `result`, as one message.
    fn findings(&self, result: ReadingResult) -> Option<String> {
        let readings = self.status.checks.readings.iter().filter(|it| it.result == result);
        let lines: Vec<_> = readings.map(|it| format!("{} {}", it.name, it.message)).collect();
        (!lines.is_empty()).then(|| lines.join("; "))
    }
}
