//! What a create, an update or a patch costs.

use ctrlmesh_policy::breaker::{StoredObject, WorkloadKind};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::body::metadata;
use ctrlmesh_wire::request::Verb;
use ctrlmesh_wire::selector::Labels;
use http::StatusCode;
use http::header::CONTENT_TYPE;

use super::estimate::CostEstimator;
use crate::call::lookup::{self, ObjectLookup};
use crate::call::pages::ListDetail;
use crate::call::{ReplyWithoutSending, unless_busy};

impl CostEstimator<'_> {
    pub(super) async fn create(&mut self) -> Result<(), ReplyWithoutSending> {
        let labels = self.sent_labels(self.breaker_rules.needs_labels(self.request)).await?;
        self.estimate.cost = self.breaker_rules.cost_with_labels(self.request, labels.as_ref());
        self.estimate.cost.remembers_creation = self.breaker_rules.remembers_creation(self.request);
        Ok(())
    }

    /// Prices an update, a patch, or a write to a subresource.
    pub(super) async fn edit(&mut self) -> Result<(), ReplyWithoutSending> {
        let (breaker_rules, request) = (self.breaker_rules, self.request);
        let is_apply = request.verb == Verb::Patch
            && self
                .call
                .header(CONTENT_TYPE)
                .is_some_and(|it| it.to_ascii_lowercase().contains("apply-patch"));
        let may_create = request.subresource.is_empty() && (request.verb == Verb::Update || is_apply);
        let limits_creation = may_create && breaker_rules.limits_creation(request);
        let scaled = WorkloadKind::scaled_by(request).filter(|_| breaker_rules.charges_scale_down(request));
        if scaled.is_some() {
            self.lock_workload().await?;
        }
        let found = match scaled {
            Some(_) => self.target(ListDetail::Whole).await?,
            None if limits_creation || breaker_rules.needs_labels(request) => {
                self.target(ListDetail::Metadata).await?
            }
            None => ObjectLookup::Unknown(String::new()),
        };
        let is_absent = matches!(found, ObjectLookup::Absent);
        let needs_labels = breaker_rules.needs_labels(request)
            || breaker_rules.needs_labels(&request.with_verb(Verb::Create));
        let sent = self.sent_labels(may_create && needs_labels).await?;
        let labels = if is_absent && may_create { sent.clone() } else { found.labels() };
        self.estimate.cost = breaker_rules.cost_with_labels(request, labels.as_ref());
        self.estimate.cost.is_absent = is_absent;
        self.estimate.cost.remembers_creation = may_create && breaker_rules.remembers_creation(request);
        if limits_creation {
            let creates = match found {
                ObjectLookup::Unknown(_) => {
                    let reply = self.dry_run().await?.map(unless_busy).transpose()?;
                    reply.is_some_and(|it| it.status() != StatusCode::OK)
                }
                _ => is_absent,
            };
            breaker_rules.add_creation(&mut self.estimate.cost, request, sent.as_ref(), creates);
        }
        match scaled {
            Some(kind) => self.scale(kind, found).await,
            None => Ok(()),
        }
    }

    /// Adds the pods and claims that go if the write lowers the replicas of the workload that was `found`.
    async fn scale(&mut self, kind: WorkloadKind, found: ObjectLookup) -> Result<(), ReplyWithoutSending> {
        let (request, paying) = (self.request, self.breaker_rules.paying_for_workload(self.request, kind));
        let before = match found {
            ObjectLookup::Object(before) => before,
            ObjectLookup::Absent => return Ok(()),
            // An autoscaler may have no right to the workload itself.
            ObjectLookup::Unknown(why) => match lookup::scale(self.call, request).await? {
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
                return Err(ReplyWithoutSending::Answered(Box::new(reply)));
            }
            _ => None,
        };
        let Some(after) = after else {
            self.mark_uncounted(&paying, "a dry run of the request did not give the new replicas");
            return Ok(());
        };
        self.shrink(request, kind, &before, Some(&after)).await
    }

    /// The labels in the request's body, if they `matter`.
    async fn sent_labels(&mut self, matter: bool) -> Result<Option<Labels>, Refusal> {
        let Some(encoding) = self.call.encoding().filter(|_| matter) else { return Ok(None) };
        Ok(metadata::labels(encoding, &self.call.body().await?))
    }
}
