//! Works out what a write would create or remove, by asking the apiserver as the caller.

mod cascade;
mod dependents;
mod lookup;
mod removal;
mod resources;
mod rolling_update;

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use ctrlmesh_policy::breaker::{Bill, Guards, Rule, StoredObject, Uid, Workload};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::rule::is_eviction;
use ctrlmesh_wire::body::metadata;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::Labels;
use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};

use self::lookup::{Detail, Found};
use super::call::Call;
use crate::breakers::Turn;
use crate::pod::Pod;
use crate::policy::InForce;

pub use self::lookup::dry_run;
pub use self::removal::Recount;

/// Why a request is not sent.
pub enum Stop {
    Refused(Refusal),
    /// The apiserver has turned down a request that stood for it, and the caller gets that answer.
    Answered(Box<Response<Bytes>>),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// What a write costs.
#[derive(Default)]
pub struct Cost {
    pub bill: Bill,
    /// Keeps other writes to the same workload waiting, so that the bill stays true.
    pub turn: Option<Turn>,
    pub recount: Option<Recount>,
}

/// A count in progress.
struct Estimate<'a> {
    pod: &'a Pod,
    policy: &'a InForce,
    guards: &'a Guards,
    call: &'a mut Call,
    request: &'a RequestInfo,
    cost: Cost,
    /// The objects that have been counted.
    counted: HashSet<Uid>,
    /// The objects whose dependents go with them.
    owners: HashSet<Uid>,
    /// Those of them whose pods have been counted by their replicas.
    workloads: HashSet<Uid>,
}

/// What the write `request` costs.
pub async fn estimate(
    pod: &Pod,
    policy: &InForce,
    call: &mut Call,
    request: &RequestInfo,
) -> Result<Cost, Stop> {
    let (guards, (cost, counted, owners, workloads)) = (&policy.guards, Default::default());
    let mut estimate = Estimate { pod, policy, guards, call, request, cost, counted, owners, workloads };
    match request.verb {
        Verb::DeleteCollection => Box::pin(estimate.delete_collection()).await?,
        Verb::Delete if request.subresource.is_empty() => Box::pin(estimate.delete()).await?,
        Verb::Create if is_eviction(request) => Box::pin(estimate.delete()).await?,
        Verb::Create if request.subresource.is_empty() => estimate.create().await?,
        _ => Box::pin(estimate.edit()).await?,
    }
    estimate.cost.bill.workloads.extend(estimate.workloads);
    Ok(estimate.cost)
}

/// What the read `request` costs. One for a collection is about no object, and so has no labels.
pub async fn of_read(pod: &Pod, policy: &InForce, call: &Call, request: &RequestInfo) -> Result<Bill, Stop> {
    let labels = match request.verb == Verb::Get && !request.name.is_empty() {
        true => lookup::target(pod, policy, call, request, Detail::Metadata).await?.labels(),
        false => Some(Labels::new()),
    };
    Ok(policy.guards.bill_for(request, labels.as_ref()))
}

impl Estimate<'_> {
    async fn create(&mut self) -> Result<(), Stop> {
        let labels = self.sent_labels(self.guards.needs_labels(self.request)).await?;
        self.cost.bill = self.guards.bill_for(self.request, labels.as_ref());
        self.cost.bill.remembers_creation = self.guards.remembers_creation(self.request);
        Ok(())
    }

    /// An update, a patch, or a write to a subresource.
    async fn edit(&mut self) -> Result<(), Stop> {
        let (guards, request) = (self.guards, self.request);
        let is_apply = request.verb == Verb::Patch
            && self
                .call
                .header(CONTENT_TYPE)
                .is_some_and(|it| it.to_ascii_lowercase().contains("apply-patch"));
        let may_create = request.subresource.is_empty() && (request.verb == Verb::Update || is_apply);
        let limits_creation = may_create && guards.limits_creation(request);
        let scaled = Workload::scaled_by(request).filter(|_| guards.watches_scaling(request));
        if scaled.is_some() {
            self.take_turn().await?;
        }
        let found = match scaled {
            Some(_) => self.target(Detail::Whole).await?,
            None if limits_creation || guards.needs_labels(request) => self.target(Detail::Metadata).await?,
            None => Found::Unknown(String::new()),
        };
        let is_absent = matches!(found, Found::Absent);
        let needs_labels =
            guards.needs_labels(request) || guards.needs_labels(&request.with_verb(Verb::Create));
        let sent = self.sent_labels(may_create && needs_labels).await?;
        let labels = if is_absent && may_create { sent.clone() } else { found.labels() };
        self.cost.bill = guards.bill_for(request, labels.as_ref());
        self.cost.bill.is_absent = is_absent;
        self.cost.bill.remembers_creation = may_create && guards.remembers_creation(request);
        if limits_creation {
            let creates = match found {
                Found::Unknown(_) => self.dry_run().await?.is_some_and(|it| it.status() != StatusCode::OK),
                _ => is_absent,
            };
            guards.add_creation(&mut self.cost.bill, request, sent.as_ref(), creates);
        }
        match scaled {
            Some(kind) => self.scale(kind, found).await,
            None => Ok(()),
        }
    }

    /// Adds the pods and claims that go if the write lowers the replicas of the workload that was `found`.
    async fn scale(&mut self, kind: Workload, found: Found) -> Result<(), Stop> {
        let (request, paying) = (self.request, self.guards.paying_for_workload(self.request, kind));
        let before = match found {
            Found::Object(before) => before,
            Found::Absent => return Ok(()),
            // An autoscaler may have no right to the workload itself.
            Found::Unknown(why) => match lookup::scale(self.pod, self.call, request).await? {
                Some(scale) => scale,
                None => {
                    self.mark_uncounted(&paying, &why);
                    return Ok(());
                }
            },
        };
        if kind.pods(&before) == 0 || before.is_terminating() || self.is_paid(&before) {
            return Ok(());
        }
        let after = match self.dry_run().await? {
            Some(reply) if reply.status().is_success() => {
                serde_json::from_slice::<StoredObject>(reply.body()).ok()
            }
            Some(reply) if paying.iter().any(|rule| !rule.audit) => {
                return Err(Stop::Answered(Box::new(reply)));
            }
            _ => None,
        };
        let Some(after) = after else {
            self.mark_uncounted(&paying, "a dry run of the request did not give the new replicas");
            return Ok(());
        };
        self.shrink(request, kind, &before, Some(&after)).await
    }

    /// The body is read first, so that a slow caller keeps no other write waiting.
    async fn take_turn(&mut self) -> Result<(), Refusal> {
        self.call.body().await?;
        self.cost.turn = Some(self.pod.policy.breakers.turns.take(self.request).await);
        Ok(())
    }

    async fn target(&self, detail: Detail) -> Result<Found, Stop> {
        lookup::target(self.pod, self.policy, self.call, self.request, detail).await
    }

    async fn dry_run(&mut self) -> Result<Option<Response<Bytes>>, Refusal> {
        dry_run(self.pod, self.policy, self.call, self.request).await
    }

    /// The labels in the request's body, if they `matter`.
    async fn sent_labels(&mut self, matter: bool) -> Result<Option<Labels>, Refusal> {
        let Some(encoding) = self.call.encoding().filter(|_| matter) else { return Ok(None) };
        Ok(metadata::labels(encoding, &self.call.body().await?))
    }

    fn is_paid(&self, object: &StoredObject) -> bool {
        object
            .uid()
            .is_some_and(|uid| self.pod.policy.breakers.history(|history, now| history.is_paid(uid, now)))
    }

    fn mark_uncounted(&mut self, rules: &[Arc<Rule>], why: &str) {
        rules.iter().for_each(|rule| self.cost.bill.mark_uncounted(rule, why));
    }

    /// Notes that `rules` cannot count, since `resource` could not be listed. If the apiserver is only busy, the
    /// caller is told so, and tries again.
    fn note_list_failure(
        &mut self,
        rules: &[Arc<Rule>],
        failure: Refusal,
        resource: &RequestInfo,
    ) -> Result<(), Stop> {
        if matches!(failure, Refusal::Relayed { code: 429, .. }) && rules.iter().any(|rule| !rule.audit) {
            return Err(failure.into());
        }
        self.mark_uncounted(rules, &lookup::list_failure(&failure, resource));
        Ok(())
    }

    /// Whether to stop counting, because the write is sure to be refused.
    fn gives_up(&mut self) -> bool {
        let is_unpayable = self.cost.bill.is_unpayable();
        if is_unpayable {
            self.cost.bill.mark_incomplete();
        }
        is_unpayable
    }
}
