//! The objects that a delete, an eviction or a deletecollection removes by itself.

use std::collections::HashSet;
use std::sync::Arc;

use ctrlmesh_policy::breaker::{
    DeleteCascade, KeptPods, ObjectRemoval, PrepaidPods, StoredObject, pin_delete_collection,
};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::body::metadata;
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::request::{AMBIGUOUS_QUERY, QueryString, RequestInfo};
use http::header::{CONTENT_TYPE, HeaderValue};

use super::estimate::CostEstimator;
use super::survivor_check::SurvivorCheck;
use crate::call::lookup::{self, ObjectLookup};
use crate::call::pages::{ListDetail, ListPager};
use crate::call::{ReplyWithoutSending, controllers};
use crate::pipeline::stage::shard;

/// How many objects of a deletecollection can be checked to have survived it.
const MAX_RECOUNTED_OBJECTS: usize = 8192;

impl CostEstimator<'_> {
    /// Prices a delete or an eviction.
    pub(super) async fn delete(&mut self) -> Result<(), ReplyWithoutSending> {
        let (breaker_rules, request) = (self.breaker_rules, self.request);
        let cascade = breaker_rules.cascade(request);
        if cascade.is_none() && !breaker_rules.needs_object(request) {
            self.estimate.cost = breaker_rules.cost_of(request);
            return Ok(());
        }
        let workload = match cascade {
            Some(DeleteCascade::Workload(kind)) => Some(kind),
            _ => None,
        };
        if workload.is_some() {
            self.lock_workload().await?;
        }
        let (object, hidden) = match self.target(detail(request, cascade)).await? {
            ObjectLookup::Object(object) => (Some(*object), None),
            ObjectLookup::Absent => (None, None),
            ObjectLookup::Unknown(why) => (self.identify().await?, Some(why)),
        };
        let mut removal = ObjectRemoval::unknown(request.clone());
        if let Some(object) = &object {
            removal = self.removal(request, object).await;
            removal.labels =
                removal.labels.filter(|_| !object.metadata.labels.is_empty() || hidden.is_none());
            self.counted.extend(object.uid());
            if object.stateful_set().is_some() && breaker_rules.cost_of_removal(&removal).has_effects() {
                removal.is_free = Box::pin(self.is_rolling_update(object)).await;
            }
        }
        self.estimate.cost = breaker_rules.cost_of_removal(&removal);
        self.estimate.cost.is_absent = object.is_none() && hidden.is_none();

        let (Some(cascade), false) = (cascade, self.estimate.cost.is_absent) else { return Ok(()) };
        // A Namespace and a CRD show what they hold by their name alone.
        let mut object = object.unwrap_or_default();
        object.metadata.name.clone_from(&request.name);
        let orphans = self.orphans().await?;
        if let (Some(kind), Some(why), true) = (workload, hidden, object.takes_dependents(request, orphans)) {
            self.mark_uncounted(&breaker_rules.paying_for_workload(request, kind), &why);
        }
        self.follow(cascade, &object, orphans).await?;
        self.add_dependents(cascade).await
    }

    /// Learns what it can of an object that the caller may delete but not read, from a dry run of the delete.
    async fn identify(&mut self) -> Result<Option<StoredObject>, ReplyWithoutSending> {
        let Some(reply) = self.dry_run().await? else { return Ok(None) };
        if reply.status().is_client_error() {
            return Err(ReplyWithoutSending::Answered(Box::new(reply)));
        }
        let Some(uid) = metadata::uid(Encoding::Json, reply.body()) else { return Ok(None) };
        let mut object = StoredObject::default();
        (object.metadata.uid, object.metadata.name) = (uid, self.request.name.clone());
        object.metadata.labels = metadata::labels(Encoding::Json, reply.body()).unwrap_or_default();
        Ok(Some(object))
    }

    /// Adds each object that a deletecollection would remove, and pins the call to the version that was counted.
    pub(super) async fn delete_collection(&mut self) -> Result<(), ReplyWithoutSending> {
        let (breaker_rules, request) = (self.breaker_rules, self.request);
        self.estimate.cost = breaker_rules.cost_of(request);
        let (cascade, mut rules) = (breaker_rules.cascade(request), Vec::new());
        rules.extend(breaker_rules.rules_counting_objects(request).into_iter().map(Arc::clone));
        match cascade {
            None if rules.is_empty() => return Ok(()),
            None | Some(DeleteCascade::Dependents) => {}
            Some(DeleteCascade::Workload(kind)) => {
                rules.extend(breaker_rules.paying_for_workload(request, kind))
            }
            Some(DeleteCascade::Namespace | DeleteCascade::Definition) => {
                rules.extend(breaker_rules.cascade_rules(request))
            }
        }
        let is_enforced = rules.iter().any(|rule| !rule.audit);
        match self.count_collection(cascade).await {
            Ok(Some(version)) if is_enforced => {
                let options = self.call.edit_query(|query| pin_delete_collection(query, &version))?;
                if self.call.body().await?.is_empty() {
                    let json = HeaderValue::from_static("application/json");
                    self.call.head.headers_mut().insert(CONTENT_TYPE, json);
                    self.call.set_body(options);
                }
            }
            Ok(_) => {}
            // These would have met the delete too, and a caller must be able to tell them from a limit.
            Err(ReplyWithoutSending::Refused(
                failure @ (Refusal::Relayed { code: 400 | 401 | 404, .. } | Refusal::Unreachable(_)),
            )) if is_enforced => {
                return Err(failure.into());
            }
            Err(ReplyWithoutSending::Refused(failure)) => {
                // Owners that the caller may not list show no dependents, but a passing failure must hide none.
                if cascade.is_some() && !matches!(failure, Refusal::Relayed { code: 400..=405, .. }) {
                    rules.extend(breaker_rules.cascade_rules(request));
                }
                self.note_list_failure(&rules, failure, Some(request))?;
            }
            Err(answered) => return Err(answered),
        }
        Ok(())
    }

    /// Gives the collection's version, if it has one, or why the objects cannot be counted.
    async fn count_collection(
        &mut self,
        cascade: Option<DeleteCascade>,
    ) -> Result<Option<String>, ReplyWithoutSending> {
        let request = self.request;
        if !self.call.query().is_unambiguous() {
            return Err(Refusal::BadRequest(AMBIGUOUS_QUERY.to_owned()).into());
        }
        let mut narrowed = self.call.duplicate().await?;
        let view = match &self.policy.shard {
            Some(shard) => Some(shard::narrow::by_labels(&mut narrowed, request, shard).await?),
            None => None,
        };
        let mut pages = ListPager::new(&narrowed, view.clone(), detail(request, cascade))?;
        let (orphans, mut live) = (self.orphans().await?, Some(HashSet::new()));
        // Of objects that every shard sees, each deletes only those that are its own by their names.
        let owner =
            self.policy.shard.as_ref().filter(|it| it.fences_writes() && it.is_owned_by_name(request));
        while let Some(objects) = pages.next_objects().await? {
            for object in &objects {
                if let Some(shard) = owner
                    && !controllers::may_write(
                        self.call,
                        shard,
                        request,
                        &object.metadata.name,
                        object.owner(),
                    )
                    .await?
                {
                    continue;
                }
                let removal = self.removal(request, object).await;
                self.breaker_rules.add_object(&mut self.estimate.cost, &removal);
                live = live.filter(|it| it.len() < MAX_RECOUNTED_OBJECTS);
                live.iter_mut().for_each(|it| it.extend(object.uid().filter(|_| !object.is_terminating())));
                if let Some(cascade) = cascade {
                    self.note_counted(object);
                    self.follow(cascade, object, orphans).await?;
                }
            }
            if self.gives_up() {
                return Ok(None);
            }
        }
        if let Some(cascade) = cascade {
            self.add_dependents(cascade).await?;
        }
        narrowed.edit_query(|query| query.remove("resourceVersion"))?;
        self.estimate.survivor_check =
            Some(SurvivorCheck { pages: ListPager::new(&narrowed, view, ListDetail::Metadata)?, live });
        Ok(pages.version().map(str::to_owned))
    }

    async fn orphans(&mut self) -> Result<Option<bool>, Refusal> {
        let body = self.call.body().await?;
        Ok(metadata::orphans(&self.call.query(), self.call.encoding(), &body))
    }

    /// The removal of `object` by `request`. A pod is free if it was paid for when its workload shrank.
    pub(super) async fn removal(&self, request: &RequestInfo, object: &StoredObject) -> ObjectRemoval {
        let breakers = self.breakers;
        let mut removal = breakers.history(|history, now| history.removal(request, object, now));
        let Some(uid) = object.uid().filter(|_| request.is("", "pods")) else { return removal };
        let payments = breakers.history(|history, now| history.prepaid_for(&request.cluster, object, now));
        if payments.is_empty() || !self.breaker_rules.cost_of_removal(&removal).has_effects() {
            return removal;
        }
        for prepaid in payments {
            match self.has_surplus(&removal.request, &prepaid).await {
                Ok(true)
                    if breakers.history(|history, now| history.spend_prepaid(prepaid.workload, uid, now)) =>
                {
                    removal.is_free = true;
                    break;
                }
                Ok(false) => breakers.history(|history, _| history.drop_prepaid(prepaid.workload)),
                _ => {}
            }
        }
        removal
    }

    /// Whether the workload still has more pods than it wants. Otherwise Kubernetes has removed those that were paid for.
    async fn has_surplus(&self, pods: &RequestInfo, prepaid: &PrepaidPods) -> Result<bool, Refusal> {
        let KeptPods::Count(kept @ 1..) = prepaid.kept else { return Ok(true) };
        let terms: Vec<_> = prepaid.selector.requirements().map(|it| it.to_string()).collect();
        let mut query = QueryString::new(super::resources::UNFINISHED_PODS);
        query.set("labelSelector", &terms.join(","));
        let (mut pages, mut live) = (lookup::list(self.call, pods, &query, ListDetail::Metadata)?, 0);
        while let Some(objects) = pages.next_objects().await? {
            let covered = objects.iter().filter(|it| prepaid.may_cover(&pods.cluster, it));
            live += (self.breakers)
                .history(|history, now| covered.filter(|it| !history.removal(pods, it, now).is_free).count());
        }
        Ok(live > kept as usize)
    }
}

/// A workload's cost is in its spec, and a pod's status tells whether it has finished.
fn detail(request: &RequestInfo, cascade: Option<DeleteCascade>) -> ListDetail {
    let is_whole = request.is("", "pods") || matches!(cascade, Some(DeleteCascade::Workload(_)));
    if is_whole { ListDetail::Whole } else { ListDetail::Metadata }
}
